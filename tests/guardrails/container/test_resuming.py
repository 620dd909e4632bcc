"""Ctrl-Z is undone in a container, whenever it comes."""

import os
import subprocess
import sys

import psutil

from agentvm.guardrails.container import launch
from agentvm.waiting import eventually

# The child blocks on opening the pipe before it has become `true`, so its parent stays in the vfork.
IN_VFORK = "import os; os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'pipe', 0, 0)])"


def test_an_agent_is_resumed_that_was_just_starting_a_program(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen([sys.executable, "-c", IN_VFORK], cwd=tmp_path, start_new_session=True) as started:
        agent = psutil.Process(started.pid)
        assert eventually(agent.children, timeout=30)
        (child,) = agent.children()
        try:
            child.suspend()
            assert eventually(lambda: child.status() == psutil.STATUS_STOPPED, timeout=30)
            assert eventually(lambda: launch._resume(agent) or child.status() != psutil.STATUS_STOPPED, timeout=10)
        finally:
            child.kill()

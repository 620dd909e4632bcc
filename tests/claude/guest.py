"""Sets up a Box like a guest, using the real guardrail installer and audit collector."""

import socket
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import testinfra

from agentvm.guard import audit, policy
from agentvm.guest import guardrails, payload
from agentvm.guest.configure import guest_view
from agentvm.spec import parse_stack
from agentvm.spec.machine import guest_machine

WITH_ENV = "/usr/local/libexec/agentvm-with-env"


def view_of(agents=("claude",), **keys):
    """Return what the agents are told about a guest with these keys in the stack file."""
    stack = parse_stack({"template": {"agents": list(agents)}, "guests": {"agent": keys}})
    return guest_view(stack, guest_machine(stack, "agent"))


def make_guest(box, agents=("claude",), *, relay=None, **keys):
    """Install the guardrails of a guest with these keys in the stack file, and return what its agents are told."""
    view = view_of(agents, **keys)
    view = replace(view, relay=relay or view.relay)
    files = guardrails.guardrail_files(agents, view)
    ssh = SimpleNamespace(run=lambda command: subprocess.run(box.command(*command), capture_output=True))
    content = guardrails.with_parser(payload.shipped("guest") | files, ssh)
    for name, text in content.items():
        box.write(f"/run/agentvm/{name}", text)
    box.write(WITH_ENV, content["with-env.sh"], 0o755)
    box.write("/usr/local/bin/systemctl", '#!/bin/sh\necho "$@" >> /run/systemctl\n', 0o755)
    installed = box.run("bash", "install.sh", cwd="/run/agentvm/guardrails", root=True)
    assert installed.stderr == ""
    assert installed.returncode == 0
    if not box.path(audit.SOCKET).exists():
        _start_collector(box)
    return view


def as_testinfra_host(box):
    class Backend(testinfra.backend.base.BaseBackend):
        NAME = "box"

        def run(self, command, *arguments):
            ended = box.run("sh", "-c", command := self.get_command(command, *arguments))
            return self.result(ended.returncode, command.encode(), ended.stdout, ended.stderr)

    return testinfra.host.Host(Backend("box"))


def _start_collector(box):
    """Start the audit collector with the listening socket as its standard input, as systemd does."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.path(audit.SOCKET)))
        listener.listen()
        command = box.command("/usr/bin/python3", "-ES", "-m", "agentvm.guard.collector", cwd=policy.GUEST_PROGRAM)
        collector = subprocess.Popen(command, stdin=listener)
    box.callback(collector.wait)
    box.callback(collector.kill)

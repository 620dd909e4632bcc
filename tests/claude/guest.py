"""Sets up a Box like a guest, using the real guardrail installer and audit collector."""

import socket
import subprocess
from types import SimpleNamespace

from agentvm.guard import audit, policy
from agentvm.guest import guardrails, payload

WITH_ENV = "/usr/local/libexec/agentvm-with-env"


def make_guest(box, *, sudo=False):
    ssh = SimpleNamespace(run=lambda command: subprocess.run(box.command(*command), capture_output=True))
    content = guardrails.with_parser(payload.shipped("guest") | guardrails.guardrail_files(sudo=sudo), ssh)
    for name, text in content.items():
        box.write(f"/run/agentvm/{name}", text)
    box.write(WITH_ENV, content["with-env.sh"], 0o755)
    box.write("/usr/local/bin/systemctl", '#!/bin/sh\necho "$@" >> /run/systemctl\n', 0o755)
    installed = box.run("bash", "install.sh", cwd="/run/agentvm/guardrails", root=True)
    assert installed.stderr == ""
    assert installed.returncode == 0
    if not box.path(audit.SOCKET).exists():
        _start_collector(box)


def _start_collector(box):
    """Start the audit collector with the listening socket as its standard input, as systemd does."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.path(audit.SOCKET)))
        listener.listen()
        command = box.command("/usr/bin/python3", "-ES", "-m", "agentvm.guard.collector", cwd=policy.GUEST_PROGRAM)
        collector = subprocess.Popen(command, stdin=listener)
    box.callback(collector.wait)
    box.callback(collector.kill)

"""Ways in for a person: tmux over SSH or Mosh, and plain OpenSSH for editors."""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from agentvm import files, process
from agentvm.errors import FailedError, InputError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import DEV
from agentvm.spec import Machine
from agentvm.text import tail

# Asked for here and not in a profile, so that nothing else is ever caught by it.
_TMUX = ["tmux", "-u", "new-session", "-A", "-s", "main", "-c", f"/home/{DEV}/work"]


def by_ssh(deployment: Deployment, machine: Machine, forwards: Sequence[str]) -> int:
    ssh = deployment.ssh(machine, DEV)
    ssh.open()
    return ssh.attach(_TMUX, forwards=forwards)


def by_mosh(deployment: Deployment, machine: Machine) -> int:
    if not shutil.which("mosh-client"):
        raise InputError("Mosh is not installed on this computer", "install `mosh`")
    ssh = deployment.ssh(machine, DEV)
    ssh.open()
    first, last = machine.mosh_ports
    result = ssh.run(["mosh-server", "new", "-c", "256", "-p", f"{first}:{last}", "-l", "LANG=C.UTF-8", "--", *_TMUX])
    # The guest names the port, but not the address.
    found = re.search(rb"^MOSH CONNECT (\d{5}) ([A-Za-z0-9+/]{22})\s*$", result.stdout, re.MULTILINE)
    if not found or not first <= int(found[1]) <= last:
        raise FailedError(f"mosh-server did not start: {tail(result.stderr)}", "use `agentvm ssh`")
    client = ["mosh-client", str(machine.entrance.address), found[1].decode()]
    return process.attach([*deployment.host.client_prefix(), *client], env={"MOSH_KEY": found[2].decode()})


def write_include(deployment: Deployment) -> tuple[Path, list[str]]:
    """Returns the file, and the names that it gives the guests."""
    stack, root = deployment.files, deployment.files.project.root
    stanzas = {}
    for machine in deployment.machines():
        ssh = deployment.ssh(machine, DEV)
        name = re.sub(r"[^a-z0-9.-]", "-", f"{machine.name}.{stack.name}.{root.name}".lower())
        proxy = [sys.executable, "-I", "-m", "agentvm.cli", "proxy", str(root), stack.name, machine.name]
        stanzas[name] = ssh.stanza(name, proxy if ssh.proxy() else [])
    files.write(path := stack.private("ssh", "include"), "\n".join(stanzas.values()), 0o600)
    return path, list(stanzas)

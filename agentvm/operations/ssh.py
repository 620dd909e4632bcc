"""Ways in for a person: tmux over SSH or Mosh, and plain OpenSSH for editors."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from agentvm import files, process, progress
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest import clock
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.project import mounts
from agentvm.spec import Machine
from agentvm.text import printable, tail


def execute(
    deployment: Deployment,
    machine: Machine,
    command: Sequence[str],
    variables: Mapping[str, str],
    forwards: Sequence[str],
) -> int:
    place = _shared_place(deployment, machine)
    if variables:
        from agentvm.work.runs import queue  # Only here, as scripts call `exec` often.

        queue.Queue(admin := deployment.connect(machine, ADMIN)).renew()
        return admin.attach(queue.with_secrets(str(place or "."), command), variables, forwards)
    if place:
        command = ["bash", "-c", 'cd -- "$0" && exec -- "$@"', str(place), *command]
    return deployment.connect(machine, DEV).attach(command, variables, forwards)


def by_ssh(deployment: Deployment, machine: Machine, forwards: Sequence[str]) -> int:
    return _connect_on_time(deployment, machine).attach(_tmux(deployment, machine), forwards=forwards)


def by_mosh(deployment: Deployment, machine: Machine) -> int:
    if deployment.stack.network.jump:
        raise InputError("Mosh uses UDP, which network.jump cannot carry", "leave out --mosh, or use a VPN instead")
    if not shutil.which("mosh-client"):
        raise InputError("Mosh is not installed on this computer", "install `mosh`")
    ssh = _connect_on_time(deployment, machine)
    first, last = machine.mosh_ports
    server = ["mosh-server", "new", "-c", "256", "-p", f"{first}:{last}", "-l", "LANG=C.UTF-8"]
    result = ssh.run([*server, "--", *_tmux(deployment, machine)])
    # The guest names the port, but not the address.
    found = re.search(rb"^MOSH CONNECT (\d{5}) ([A-Za-z0-9+/]{22})\s*$", result.stdout, re.MULTILINE)
    if not found or not first <= int(found[1]) <= last:
        raise FailedError(f"mosh-server did not start: {tail(result.stderr)}", "use `agentvm ssh`")
    client = ["mosh-client", str(machine.entrance.address), found[1].decode()]
    prefix = qemu.client_prefix() if (qemu := deployment.vm(machine).process) else []
    return process.attach([*prefix, *client], env={"MOSH_KEY": found[2].decode()})


def write_include(deployment: Deployment) -> tuple[Path, list[str]]:
    """Returns the file, and the names that it gives the guests."""
    stack, root = deployment.files, deployment.files.project.root
    state = stack.project.private()  # It names the project wherever that is moved to.
    stanzas = {}
    for machine in deployment.machines():
        ssh = deployment.ssh(machine, DEV)
        name = re.sub(r"[^a-z0-9.-]", "-", f"{machine.name}.{stack.name}.{root.name}".lower())
        proxy = [sys.executable, "-I", "-m", "agentvm.cli", "proxy", str(state), stack.name, machine.name]
        stanzas[name] = ssh.stanza(name, proxy if ssh.proxy() else [])
    files.write(path := stack.private("ssh", "include"), "\n".join(stanzas.values()), 0o600)
    return path, list(stanzas)


def _connect_on_time(deployment: Deployment, machine: Machine) -> Ssh:
    ssh = deployment.connect(machine, DEV)
    try:
        clock.correct(deployment, [machine])
    except AgentvmError as error:  # The user may be coming in to mend that very fault.
        progress.say(printable(f"warning: {error.cause}"))
    return ssh


def _tmux(deployment: Deployment, machine: Machine) -> list[str]:
    """Asked for here and not in a profile, so that nothing else is ever caught by it."""
    if place := _shared_place(deployment, machine):  # A session of its own, or it would join one that is elsewhere.
        name, start = re.sub(r"[^\w/-]", "_", str(place.relative_to("/mnt"))), str(place)
    else:
        name, start = "main", f"/home/{DEV}/work"
    # tmux would run a `#(...)` in the directory's name, and end its command at a last `;`.
    return ["tmux", "-u", "new-session", "-A", "-s", name, "-c", start.replace("#", "##") + "/"]


def _shared_place(deployment: Deployment, machine: Machine) -> PurePosixPath | None:
    return mounts.place_of(deployment.files.project, machine, Path.cwd())

"""Interactive access to guests: commands, tmux over SSH or Mosh, and the OpenSSH Include file for editors."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentvm import files, process, progress
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest import clock, ports
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import terminal
from agentvm.guest.ssh.client import is_on_terminal
from agentvm.guest.ssh.config import host_alias
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.guest.ssh.shortcut import Destination, Shortcut
from agentvm.project import Project, mounts, state_directory
from agentvm.spec import Machine
from agentvm.text import printable, tail


def execute(
    deployment: Deployment, machine: Machine, command: Sequence[str], forwards: Sequence[str], shortcut: Shortcut
) -> int:
    """Run a command in the guest as `dev`, attached to this terminal, and return its exit status."""
    project, ssh = deployment.files.project, deployment.connect(machine, DEV)
    mounted_cwd = mounts.place_of(project, machine, Path.cwd())
    destination = Destination(deployment.files.name, ssh.client, str(mounted_cwd) if mounted_cwd else None)
    on_the_way = [deployment.vm(each).process for each in {machine, machine.first_hop}]
    pid_files = [qemu.pid_file for qemu in on_the_way if qemu]
    if not forwards:
        # A VM's directory changes when a snapshot freezes the VM, which only a full `exec` would thaw.
        shortcut.save(destination, [*project.sources(), *(each.parent for each in pid_files)], pid_files)
    if (status := destination.attach(command, forwards)) is None:
        ssh.raise_connection_lost()
    return status


def execute_with_secrets(
    deployment: Deployment,
    machine: Machine,
    command: Sequence[str],
    variables: Mapping[str, str],
    forwards: Sequence[str],
) -> int:
    """Do as `execute` does, and give the command these variables."""
    from agentvm.work.runs import queue  # This import is slow, and most calls of `exec` do not need it.

    mounted_cwd = mounts.place_of(deployment.files.project, machine, Path.cwd())
    command = terminal.with_terminfo(command) if is_on_terminal() else command
    admin = deployment.connect(machine, ADMIN)
    queue.Queue(admin).renew()
    return admin.attach(queue.with_secrets(str(mounted_cwd or "."), command), variables, forwards)


def log_in_by_ssh(deployment: Deployment, machine: Machine, forwards: Sequence[str]) -> int:
    command = terminal.with_terminfo(_tmux_command(deployment, machine))
    return _connect_and_set_clock(deployment, machine).attach(command, forwards=forwards)


def log_in_by_mosh(deployment: Deployment, machine: Machine) -> int:
    if deployment.stack.network.jump:
        raise InputError("Mosh uses UDP, which network.jump cannot carry", "leave out --mosh, or use a VPN instead")
    if not shutil.which("mosh-client"):
        raise InputError("Mosh is not installed on this computer", "install `mosh`")
    ssh = _connect_and_set_clock(deployment, machine)
    first, last = machine.mosh_ports
    server = ["mosh-server", "new", "-c", "256", "-p", f"{first}:{last}", "-l", "LANG=C.UTF-8"]
    result = ssh.run([*server, "--", *_tmux_command(deployment, machine)])
    # The guest is untrusted, so take only the port and key from its reply, and require a port in the guest's range.
    match = re.search(rb"^MOSH CONNECT (\d{5}) ([A-Za-z0-9+/]{22})\s*$", result.stdout, re.MULTILINE)
    if not match or not first <= int(match[1]) <= last:
        raise FailedError(f"mosh-server did not start: {tail(result.stderr)}", "use `agentvm ssh`")
    client = ["mosh-client", str(machine.first_hop.address), match[1].decode()]
    prefix = qemu.client_prefix() if (qemu := deployment.vm(machine).process) else []
    return process.attach([*prefix, *client], env={"MOSH_KEY": match[2].decode(), "TERM": terminal.known_here()})


def write_include(deployment: Deployment) -> tuple[Path, list[str]]:
    """Write an SSH config file for ~/.ssh/config to `Include`. Return its path and the guests' host aliases in it."""
    stack = deployment.files
    state = stack.project.private()  # Give `proxy` the state directory, whose path survives moving the project.
    stanzas = {}
    for machine in deployment.machines():
        ssh = deployment.ssh(machine, DEV)
        name = host_alias(stack, machine.name)
        proxy_command = [sys.executable, "-I", "-m", "agentvm.cli", "proxy", str(state), stack.name, machine.name]
        stanzas[name] = ssh.stanza(name, proxy_command if ssh.proxy() else [])
    files.write(path := stack.private("ssh", "include"), "\n".join(stanzas.values()), 0o600)
    return path, list(stanzas)


def proxy(project: Path, stack_name: str, guest: str) -> int:
    """Connect standard input and output to the guest's SSH port. OpenSSH runs this as the guest's ProxyCommand."""
    root = state_directory.root_for_editor(project).expanduser().resolve()
    if not (root / "Pulumi.yaml").is_file():
        raise InputError(f"{root} has no Pulumi.yaml", "run `agentvm ssh-config` in the project's directory")
    stack = Project.around(root).stack(stack_name)
    deployment = Deployment(stack, stack.load())
    return process.attach(deployment.connect(deployment.machine(guest), DEV).proxy())


def _connect_and_set_clock(deployment: Deployment, machine: Machine) -> Ssh:
    ssh = deployment.connect(machine, DEV)
    ports.forward_declared(deployment, machine)  # They are gone if this computer has restarted.
    try:
        clock.correct(deployment, [machine])
    except AgentvmError as error:  # The user may be logging in to repair the clock, so this is only a warning.
        progress.say(printable(f"warning: {error.cause}"))
    return ssh


def _tmux_command(deployment: Deployment, machine: Machine) -> list[str]:
    """Return the command that attaches to tmux. The guest's shell profile does not, so other logins skip tmux."""
    if mounted_cwd := mounts.place_of(deployment.files.project, machine, Path.cwd()):
        # Name the session after the directory, or tmux would join an existing session in a different directory.
        name, start = re.sub(r"[^\w/-]", "_", str(mounted_cwd.relative_to("/mnt"))), str(mounted_cwd)
    else:
        name, start = "main", f"/home/{DEV}/work"
    # tmux would run `#(...)` in the path and read a final `;` as a separator. So double each `#`, and append `/`.
    return ["tmux", "-u", "new-session", "-A", "-s", name, "-c", start.replace("#", "##") + "/"]

"""What a stack has on this computer beyond Pulumi's resources, and what only root can take away."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from agentvm.errors import FailedError
from agentvm.hosts.local import doctor
from agentvm.hosts.local.netns import PERMITTED_UNSHARE
from agentvm.hosts.remainder import Remainder
from agentvm.spec import Stack, builder_machine, lasting_machines

if TYPE_CHECKING:
    from agentvm.hosts.local.host import LocalHost

_PROFILE = Path("/etc/apparmor.d/agentvm-unshare")
# Few systems come with these. The others that set-up asks for are part of most.
_UNUSUAL = ("mmdebstrap", "qemu-system-x86", "qemu-utils", "slirp4netns", "socat")


def remove_rest(host: "LocalHost", stack: Stack) -> list[str]:
    """The caller has asked about every guest that the stack declares, and about no other."""
    machines = [*lasting_machines(stack), builder_machine(stack)]
    known = {machine.name for machine in machines}
    for directory in host.vm(machines[-1]).directory.parent.glob("*/"):
        if directory.name not in known and directory.suffix != ".partial":
            raise FailedError(
                f"{directory} holds a guest that neither the stack nor its state knows",
                "use the Pulumi backend that made it, or move the directory away",
            )
    for machine in machines:
        host.destroy(machine)
    host.close_network()
    return host.images.remove_unshared(stack)


def remainders() -> list[Remainder]:
    found = []
    there = sorted({name for need, name in doctor.PACKAGES.items() if name in _UNUSUAL and shutil.which(need)})
    if there and shutil.which("apt-get"):
        command = f"sudo apt-mark auto {' '.join(there)} && sudo apt-get autoremove"
        found.append(
            Remainder("System packages, if `up` installed them and you have no other use for them", (command,))
        )
    if _PROFILE.exists():
        commands = (f"sudo apparmor_parser --remove {_PROFILE}", f"sudo rm {_PROFILE} {PERMITTED_UNSHARE}")
        found.append(Remainder("The AppArmor profile, if no other project uses the local host", commands))
    return found

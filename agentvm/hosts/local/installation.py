"""The parts of a local stack that Pulumi's state does not track, and the clean-up that only root can do."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentvm.engine import recovery
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.errors import FailedError
from agentvm.hosts.host import ManualStep
from agentvm.hosts.local import doctor, qemu
from agentvm.hosts.local.firewall import LocalFirewall
from agentvm.hosts.local.images import LocalImages
from agentvm.hosts.local.netns import PERMITTED_UNSHARE
from agentvm.hosts.local.vm import LocalVm
from agentvm.project import StackFiles
from agentvm.spec import Machine, Stack, builder_machine, lasting_machines
from agentvm.spec.machine import BUILDER, GATEWAY

_PROFILE = Path("/etc/apparmor.d/agentvm-unshare")
# Only these packages are suggested for removal. Most systems come with the others that agentvm needs.
_RARELY_PREINSTALLED = {"mmdebstrap", "qemu-system-x86", "qemu-utils", "slirp4netns", "socat"}


@dataclass(frozen=True)
class LocalInstallation:
    stack_files: StackFiles
    firewall: LocalFirewall
    images: LocalImages
    vm: Callable[[Machine], LocalVm]
    close_network: Callable[[], None]

    def clear_leftovers(self, stack: Stack, state: Sequence[Resource]) -> list[str]:
        known = {each.name for each in state if each.is_vm}
        if steps_of_kind(state, "Claim"):
            known.add(GATEWAY)  # A refresh drops a damaged gateway from the state on purpose, to have it remade.
        # Pulumi cannot manage a used machine that its state lacks: it would cut its network or leave it running.
        if unknown := [name for name in self.machines_in_use() if name not in known]:
            removal = shlex.join(["rm", "-r", *(str(self.stack_files.private("vms", name)) for name in unknown)])
            cause = f"nothing was changed, as this stack's state does not know {', '.join(unknown)}"
            raise recovery.unknown_machines(self.stack_files, cause, f"run `agentvm stop` and `{removal}`")
        # Only the firewall needs cleaning up. The local steps reuse anything else that an interrupted run left.
        return ["rules that it had replaced"] if self.firewall.finish_interrupted_edit() else []

    def machines_in_use(self) -> list[str]:
        disks = sorted(self.stack_files.private("vms").glob(f"*/{qemu.DISK}"))
        directories = [disk.parent for disk in disks if not disk.parent.suffix]
        return [each.name for each in directories if each.name != BUILDER and not (each / qemu.NEVER_RUN).exists()]

    def remove_remaining(self, stack: Stack) -> list[str]:
        machines = [*lasting_machines(stack), builder_machine(stack)]
        known = {machine.name for machine in machines}
        # Refuse to delete a guest that is not in the stack file: only those in it were checked for unfetched work.
        for directory in self.stack_files.private("vms").glob("*/"):
            if directory.name not in known and directory.suffix != ".partial":
                raise FailedError(
                    f"{directory} holds a guest that neither the stack nor its state knows",
                    "use the Pulumi backend that made it, or move the directory away",
                )
        for machine in machines:
            self.vm(machine).destroy()
        self.close_network()
        return self.images.remove_unshared(stack)

    def manual_steps(self) -> list[ManualStep]:
        steps = []
        present = {package for program, package in doctor.PACKAGES.items() if shutil.which(program)}
        packages = " ".join(sorted(present & _RARELY_PREINSTALLED))
        if packages and shutil.which("apt-get"):
            what = "System packages, if `up` installed them and you have no other use for them"
            steps.append(ManualStep(what, (f"sudo apt-mark auto {packages} && sudo apt-get autoremove",)))
        if _PROFILE.exists():
            commands = (f"sudo apparmor_parser --remove {_PROFILE}", f"sudo rm {_PROFILE} {PERMITTED_UNSHARE}")
            steps.append(ManualStep("The AppArmor profile, if no other project uses the local host", commands))
        return steps

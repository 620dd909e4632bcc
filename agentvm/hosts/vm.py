"""The interface of one VM. A capability that only some hosts have is an attribute that may be None."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal, Protocol

from agentvm.errors import FailedError
from agentvm.spec import Machine

BASE_SNAPSHOT = "base"
LONGEST_AGENT_REPLY = 8 << 20

Displacement = Literal["migrated", "untagged"]


class DisplacedError(FailedError):
    """The VM moved to another Proxmox node or lost the stack's tag. It is left alone, and not treated as deleted."""

    def __init__(self, state: Displacement, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.state = state


class Power(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    ABSENT = "absent"


@dataclass(frozen=True)
class Readback:
    """A VM's firewall and settings, as read back from the host."""

    text: str  # The rules, as .fw text.
    faults: Sequence[str] = ()  # Problems that keep the rules from being applied, such as a disabled firewall.
    outside: Sequence[str] = ()  # Other VM settings that differ from the stack file. `up` needs no restart to fix them.
    sizes: Sequence[str] = ()  # Differences from the stack in cores, memory or disk. They are only reported.
    unmodelled: str | None = None  # A reason why this host's firewall may not behave as agentvm's model assumes.
    size: Mapping[str, int | str] = field(default_factory=dict)  # Cores, memory and disk, in a stack file's notation.


class Snapshots(Protocol):
    """A VM's snapshots. They hold its disk, and not its memory."""

    def times(self) -> dict[str, datetime]:
        """Return when each snapshot was taken, by name, oldest first."""

    def stored_bytes(self) -> int | None:
        """Return the space that the disk and its snapshots take on the host together, or None if it cannot tell."""

    def take(self, name: str) -> bool:
        """Take a snapshot. Return False if the guest was running and did not freeze its file system for it."""

    def delete(self, name: str) -> None: ...

    def blocking_revert(self, name: str) -> list[str]:
        """List the snapshots to delete before reverting to `name`, oldest first. Raise if a revert is impossible."""

    def revert(self, name: str) -> None:
        """Restore a stopped VM's disk. The VM stays off, and its hardware settings may be restored too."""


class GuestAgent(Protocol):
    """QEMU's guest agent. A hostile guest controls the replies, so code that uses them must validate them."""

    def run(self, program: str, stdin: str) -> object:
        """Start a program as root, with up to 64 KiB of ASCII as its input, and return the agent's reply."""

    def exec_status(self, pid: int) -> object:
        """Return the reply to guest-exec-status, with the program's output as text."""


class VmProcess(Protocol):
    """Direct control of a VM whose QEMU is a process on this computer."""

    pid_file: Path

    def thaw(self) -> None:
        """Unfreeze the guest's file system if a killed command left it frozen. Otherwise return at once."""

    def resume(self) -> bool:
        """Resume a VM that a full disk paused, and return whether it was paused. Raise if the disk is still full."""

    def keep_warm(self, stamp: str) -> bool:
        """Save a guest's memory after it boots from `base`. Return False if already saved with this settings hash."""

    def client_prefix(self) -> list[str]:
        """Return a command prefix that runs a program in the network from which the VM can be reached."""


class VmConfig(Protocol):
    """The settings that a hypervisor stores for a VM. An admin can edit them, and a backup can lock them."""

    def await_unlock(self) -> None:
        """Wait for any task, such as a backup, that would hold up the VM's start."""

    def restore_hardware(self) -> None:
        """Give a stopped VM the hardware that the stack declares, since a rollback brings back the old settings."""

    def require_removable(self) -> None:
        """Raise if deleting the VM would fail, or would also delete something that belongs to the node's owner."""


class Vm(Protocol):
    """One machine of the stack on its host. It need not have been made yet."""

    @property
    def machine(self) -> Machine: ...

    @property
    def snapshots(self) -> Snapshots: ...

    @property
    def agent(self) -> GuestAgent: ...

    @property
    def process(self) -> VmProcess | None: ...

    @property
    def config(self) -> VmConfig | None: ...

    def power(self) -> Power:
        """Return the power state. Somebody else's VM with the same VMID counts as absent. May raise DisplacedError."""

    def start(self) -> None:
        """Switch the VM on with no checks. For a guest or the gateway use `agentvm.guest.boot`, which checks first."""

    def stop(self, *, graceful: bool) -> None:
        """Switch the VM off, and wait until it is. A guest that ignores a graceful stop has its power cut."""

    def needs_restart(self) -> bool:
        """Return whether the VM is running with other hardware than the stack declares."""

    def image(self) -> str | None:
        """Return the digest of the recipe that the VM was made from, or None if the VM is absent or has no record."""

    def disk_stamp(self) -> str | None:
        """Return a value that changes if anybody starts this stopped VM, or None if the host cannot tell."""

    def read_firewall(self) -> Readback: ...

    def why_unfiltered(self) -> str | None:
        """Return why a running guest has no firewall at all, or None. `read_firewall` reports lesser differences."""

    def cut_link(self) -> bool:
        """Unplug the VM's network on the host's side, until its next start. Return False if already unplugged."""

    def ssh_proxy(self) -> list[str] | None:
        """Return a command whose standard streams reach the VM's port 22, or None if SSH can connect directly."""

    def own_source(self) -> IPv4Address | None:
        """Return the source address, before any NAT, of this computer's connections to the VM, if it can be found."""

    def console_hint(self) -> str:
        """Return advice on where the user can see the console of a VM that does not answer."""


def is_known_off(vm: Vm) -> bool:
    """Return True if the VM is on this computer and is stopped. A remote host is not asked, so it gives False."""
    return vm.process is not None and vm.power() is Power.STOPPED

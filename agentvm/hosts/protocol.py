"""What agentvm asks of a host."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from ipaddress import IPv4Address
from typing import Any, Literal, Protocol

from agentvm.hosts.ground import Ground
from agentvm.hosts.remainder import Remainder
from agentvm.hosts.witness import Witness
from agentvm.policy import Ranges, Ruleset
from agentvm.spec import Machine, Recipe, Stack, Template

BASE_SNAPSHOT = "base"
LONGEST_AGENT_REPLY = 8 << 20


class Power(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    ABSENT = "absent"


@dataclass(frozen=True)
class Readback:
    """A machine's firewall as the host really has it."""

    text: str
    faults: Sequence[str] = ()  # Whatever keeps that text from being applied, such as a switch that is off.
    outside: Sequence[str] = ()  # The VM's other undeclared settings, which are put right with no restart.
    sizes: Sequence[str] = ()  # A size that is not the stack's. It is shown, and stops nothing.
    unmodelled: str | None = None  # Why the proof may not say what the host makes of that text.
    size: Mapping[str, int | str] = field(default_factory=dict)  # Its cores, memory and disk, as a stack spells them.


@dataclass(frozen=True)
class Finding:
    name: str
    result: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Obstacle:
    """Why this computer's calls may not reach a machine."""

    cause: str
    fix: str
    certain: bool = False  # Waiting would not help.


class Images(Protocol):
    """The cache of baked images, which outlives `pulumi destroy`."""

    def builds_base(self, template: Template) -> bool:
        """Whether the host makes this template's base image itself, and so needs no download."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Held for a bake, so that stacks which share a cache wait for one bake and do not each make their own."""

    def find(self, recipe: Recipe) -> str | None:
        """The host's name for the image that was baked from this recipe."""

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """When that image was made, where there is a record of it."""

    def builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> AbstractContextManager[None]:
        """A stopped VM with its firewall stored. On leaving, nothing of it remains but what `keep` took."""

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        """Cache the stopped builder's disk, and return what `find` will."""

    def prune(self, stack: Stack) -> list[str]:
        """Remove the images that no template was made from, and name them."""


class Host(Protocol):
    @property
    def images(self) -> Images: ...

    @property
    def witness(self) -> Witness | None:
        """None where rules are in force as soon as they are stored, and are read back from the kernel."""

    @property
    def has_decoys(self) -> bool:
        """Whether `ground` can stand in for the internet, and watch the guest's link."""

    @property
    def is_shareable(self) -> bool:
        """Whether computers other than this one can reach its guests."""

    def try_token(self, token: str) -> None:
        """Raises unless the host takes it. Only for a host that is shareable."""

    def describe(self) -> str: ...

    def diagnose(self, stack: Stack) -> list[Finding]:
        """Look, and change nothing."""

    def system_packages(self) -> dict[str, str]:
        """The programs and files that this host needs on the workstation, each with its Debian package."""

    def system_changes(self) -> dict[str, list[str]]:
        """What else root has yet to do on the workstation: a sentence for the user, and the command."""

    def engine_variables(self) -> dict[str, str]:
        """What Pulumi's environment needs for this host. No secrets."""

    def prepare_engine(self) -> None:
        """Give Pulumi's plugin what no variable can. It says what it changes on the workstation."""

    def site_ranges(self) -> Ranges:
        """Addresses that the host knows to be the owner's, beyond those in the stack."""

    def own_addresses(self) -> Ranges:
        """The hypervisor's, to which there can be no hole."""

    def is_online(self) -> bool:
        """False where guests are sealed in, so that nothing need be fetched for their firewall."""

    def clear_leftovers(self, stack: Stack, state: Sequence[Mapping[str, Any]]) -> list[str]:
        """Remove, and name, what an interrupted run made and the state's resources lack. Never a guest that has run."""

    def machines_in_use(self) -> list[str]:
        """Those of this stack's that have run, and that a new state could therefore not take up."""

    def remove_rest(self, stack: Stack) -> list[str]:
        """After `destroy`: remove, and name, all else that the stack has on the host and shares with no other."""

    def remainders(self) -> list[Remainder]:
        """What only the user can remove. It works with a host that no longer answers."""

    def power(self, machine: Machine) -> Power:
        """ABSENT also where the VM is somebody else's. Raises DisplacedError for ours if it has been moved."""

    def disk_stamp(self, machine: Machine) -> str | None:
        """Of a stopped machine: a text that is another once anybody has started it. None where the host cannot tell."""

    def is_known_off(self, machine: Machine) -> bool:
        """Whether it is stopped, where the host can tell with no request. Otherwise False."""

    def image(self, machine: Machine) -> str | None:
        """The digest of the recipe that it was made from. None for a VM that was made with no such record."""

    def needs_restart(self, machine: Machine) -> bool:
        """Whether it runs with other hardware than it should have."""

    def read_firewall(self, machine: Machine) -> Readback: ...

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        """Store the part of these rules that names workstations. Only for a host that is shareable."""

    def why_unfiltered(self, machine: Machine) -> str | None:
        """Of a running guest, where no firewall holds it at all. Rules that merely differ are `read_firewall`'s."""

    def cut_link(self, machine: Machine) -> bool:
        """From outside the guest, until it is next started. False if it was cut already."""

    def flows_outlive(self, old: str | None, new: str) -> bool:
        """Whether connections that the old .fw text (None: unknown) allowed would go on, though the new forbids it."""

    def await_unlock(self, machine: Machine) -> None:
        """Return once no task of the host's, such as a backup, would hold up its start."""

    def start(self, machine: Machine) -> None:
        """For a guest or the gateway only `agentvm.guest.boot` calls this, having confirmed the firewall."""

    def stop(self, machine: Machine, *, graceful: bool) -> None:
        """Return once it is off. A guest that ignores a graceful stop is cut off."""

    def require_removable(self, machine: Machine) -> None:
        """Raises if deleting it would take something of the owner's along, or is bound to fail."""

    def report_deletions(self) -> None:
        """Say, once, what the deletion of a machine in this run has left on the host."""

    def thaw(self, machine: Machine) -> None:
        """If a command that was killed left it frozen or paused. Otherwise this costs next to nothing."""

    def resume(self, machine: Machine) -> bool:
        """Whether a full disk had paused it. Raises if the disk is still full."""

    def keep_head_start(self, machine: Machine) -> None:
        """For a new machine that answers and has been given nothing yet: its successors may begin here, not boot."""

    def had_head_start(self, machine: Machine) -> bool:
        """Whether it began so, with its predecessor's machine id and a clock in the past."""

    def drop_head_start(self, machine: Machine) -> None: ...

    def snapshots(self, machine: Machine) -> list[str]:
        """Names, oldest first."""

    def snapshot_times(self, machine: Machine) -> dict[str, datetime]:
        """When each was taken, in the same order."""

    def snapshot(self, machine: Machine, name: str) -> bool:
        """Of the disk only, with the file system frozen. False if it had to be taken without the guest's help."""

    def keep_warm(self, machine: Machine, stamp: str) -> None:
        """Keep the memory of a guest that has just started from `base`, unless it is kept under this stamp."""

    def delete_snapshot(self, machine: Machine, name: str) -> None: ...

    def snapshots_in_the_way(self, machine: Machine, name: str) -> list[str]:
        """Those to delete before `revert` can go to this one, oldest first. Raises if it cannot at all."""

    def revert(self, machine: Machine, name: str) -> None:
        """Put a stopped machine's disk back. It stays off, and may have the hardware of that time."""

    def refit(self, machine: Machine) -> None:
        """See that a stopped machine has today's hardware when it next starts."""

    def agent_run(self, machine: Machine, program: str, stdin: str) -> object:
        """Have the guest agent start a program as root, with up to 64 KiB of ASCII. Its reply, unchecked."""

    def agent_outcome(self, machine: Machine, pid: int) -> object:
        """Its reply to guest-exec-status, unchecked, with the outputs as text."""

    def ssh_proxy(self, machine: Machine) -> list[str] | None:
        """A command that connects its standard streams to the guest's port 22, where one is needed."""

    def own_source(self, machine: Machine) -> IPv4Address | None:
        """The address that this computer's calls come from, before any translation. None where it cannot be told."""

    def is_stranger(self, machine: Machine) -> bool:
        """Whether the firewall is likely to drop this computer's calls. It sends no packet."""

    def ssh_obstacle(self, machine: Machine) -> Obstacle | None:
        """For a machine that has not answered. It may take seconds."""

    def client_prefix(self) -> list[str]:
        """What to put before a program of the workstation's for it to reach the machines' addresses."""

    def console_hint(self, machine: Machine) -> str:
        """Where to see why a guest does not answer."""

    def ground(self, stack: Stack, machine: Machine) -> AbstractContextManager[Ground]: ...

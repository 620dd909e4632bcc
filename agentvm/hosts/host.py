"""What agentvm asks of a host. What only some hosts can do is an attribute that may be None."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from agentvm.engine.resources import Resource
from agentvm.finding import Finding
from agentvm.hosts.probe_targets import ProbeTargets
from agentvm.hosts.vm import Vm
from agentvm.hosts.witness import Witness
from agentvm.policy import Ranges, Ruleset
from agentvm.spec import Machine, Recipe, Stack, Template


@dataclass(frozen=True)
class Obstacle:
    """A reason why this computer may be unable to reach a machine."""

    cause: str
    fix: str
    certain: bool = False  # Waiting would not help.


@dataclass(frozen=True)
class ManualStep:
    """Something that `down --all` leaves behind, with the commands by which the user can remove it."""

    what: str
    commands: tuple[str, ...]


class Images(Protocol):
    """The cache of baked images, which outlives `pulumi destroy`."""

    def builds_base(self, template: Template) -> bool:
        """Return whether the host builds this template's base image itself, and so needs no download."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Lock the cache for a bake, so that stacks which share it wait for one bake and do not each run their own."""

    def find(self, recipe: Recipe) -> str | None:
        """Return the host's name for the image that was baked from this recipe, if there is one."""

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """Return when that image was baked, if the host has a record of it."""

    def builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> AbstractContextManager[None]:
        """Make the stopped builder VM and store its firewall. On exit, remove all of it but what `keep` saved."""

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        """Save the stopped builder's disk in the cache, and return the image's name."""

    def prune(self, stack: Stack) -> list[str]:
        """Remove the images that no template was made from, and return their names."""


class Installation(Protocol):
    """What a stack has on its host that Pulumi's state does not track."""

    def clear_leftovers(self, stack: Stack, state: Sequence[Resource]) -> list[str]:
        """Remove and list what an interrupted run made but never recorded. A guest that has run is never removed."""

    def machines_in_use(self) -> list[str]:
        """List the stack's machines that have run, which an empty Pulumi state must not take over."""

    def remove_rest(self, stack: Stack) -> list[str]:
        """After `destroy`, remove and list everything else that only this stack uses."""

    def manual_steps(self) -> list[ManualStep]:
        """List what only the user can remove. This works even if the host no longer answers."""


class Sharing(Protocol):
    """What a host offers if several computers can reach its guests over the network."""

    def try_token(self, token: str) -> None:
        """Raise unless the host accepts this API token."""

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        """Store only the part of these rules that lets workstations in."""

    def is_stranger(self, machine: Machine) -> bool:
        """Return whether the machine's firewall is likely to drop this computer's calls. No packet is sent."""

    def ssh_obstacle(self, machine: Machine) -> Obstacle | None:
        """Look for the reason that a machine has not answered. This may take seconds."""


class Plugin(Protocol):
    """The Pulumi plugin that makes a host's VMs."""

    def prepare(self) -> None:
        """Set this computer up for the plugin, and tell the user of any change to it."""

    def report_deletions(self) -> None:
        """Tell the user, once, of anything that the plugin left on the host when it deleted a VM."""


class SystemNeeds(Protocol):
    """What a host needs root to install on this computer."""

    def packages(self) -> dict[str, str]:
        """Map each program or file that the host needs to its Debian package."""

    def changes(self) -> dict[str, list[str]]:
        """Map a description of each change that root has yet to make to the command that makes it."""


class Host(Protocol):
    """The place where a stack's VMs run."""

    # Whether `probe_targets` can stand in for the internet, and watch a guest's link.
    has_decoys: bool
    # Whether a connection that is already open survives a change of rules that forbids it.
    keeps_open_connections: bool

    @property
    def images(self) -> Images: ...

    @property
    def installation(self) -> Installation: ...

    @property
    def witness(self) -> Witness | None:
        """The VM that shows whether stored rules are in force. None where they can be read back from the kernel."""

    @property
    def sharing(self) -> Sharing | None: ...

    @property
    def plugin(self) -> Plugin | None: ...

    @property
    def system_needs(self) -> SystemNeeds | None: ...

    def vm(self, machine: Machine) -> Vm: ...

    def describe(self) -> str: ...

    def diagnose(self, stack: Stack) -> list[Finding]:
        """Check whether the host can run this stack, and change nothing."""

    def engine_variables(self) -> dict[str, str]:
        """Return the environment variables that Pulumi needs for this host. They hold no secret."""

    def site_ranges(self) -> Ranges:
        """Return the addresses that the host knows to be the owner's, besides those in the stack."""

    def own_addresses(self) -> Ranges:
        """Return the hypervisor's addresses, which no guest may ever be allowed to reach."""

    def is_online(self) -> bool:
        """Return False if the guests are sealed in, so that nothing need be downloaded for their firewall."""

    def probe_targets(self, stack: Stack, machine: Machine) -> AbstractContextManager[ProbeTargets]:
        """Set up the addresses that `verify` has this guest try to reach."""

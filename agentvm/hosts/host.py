"""The interface of a host. A capability that only some hosts have is an attribute that may be None."""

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
from agentvm.spec import Machine, Recipe, Stack


@dataclass(frozen=True)
class Obstacle:
    """A reason why this computer may be unable to reach a machine."""

    cause: str
    fix: str
    certain: bool = False  # True if waiting longer would not help.


@dataclass(frozen=True)
class ManualStep:
    """Something that `down --all` leaves behind, with the commands by which the user can remove it."""

    what: str
    commands: tuple[str, ...]


class Images(Protocol):
    """The cache of baked images, which outlives `pulumi destroy`."""

    @property
    def buildable_base(self) -> str | None:
        """The name of the base image that the host can build instead of downloading, or None if it can build none."""

    @property
    def bake_lock(self) -> AbstractContextManager[object] | None:
        """A lock that lets one stack at a time build an image, or None if stacks do not share the cache."""

    def find(self, recipe: Recipe) -> str | None:
        """Return the host's name for the image that was baked from this recipe, if there is one."""

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """Return when this recipe's image was baked, if the host has a record of that."""

    def temporary_builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> AbstractContextManager[None]:
        """Create the stopped VM that bakes an image, and its firewall. On exit delete all but what `keep` saved."""

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        """Save the stopped builder's disk in the cache, and return the image's name."""

    def unused(self, stack: Stack) -> dict[str, int | None]:
        """Map each image that `prune` would remove to the bytes that this frees, or to None if the host cannot tell."""

    def prune(self, stack: Stack) -> list[str]:
        """Remove the cached images that no template uses, and return their names."""


class Installation(Protocol):
    """The VMs, files and settings that a stack has on its host and that Pulumi's state does not track."""

    def clear_leftovers(self, stack: Stack, state: Sequence[Resource]) -> list[str]:
        """Remove and list what an interrupted run made but left out of Pulumi's state. Guests that have run stay."""

    def machines_in_use(self) -> list[str]:
        """List the stack's machines that have ever run. A new, empty Pulumi state must refuse to take these over."""

    def remove_remaining(self, stack: Stack) -> list[str]:
        """After `destroy`, remove and list everything else that only this stack uses."""

    def manual_steps(self) -> list[ManualStep]:
        """List the clean-up steps that only the user can do. This works even if the host no longer answers."""


class Sharing(Protocol):
    """Access control for a host whose guests can be reached from several computers over the network."""

    def try_token(self, token: str) -> None:
        """Raise unless the host accepts this API token."""

    def set_callers(self, machine: Machine, rules: Ruleset) -> None:
        """Update the firewall rules that let workstations connect to the machine, and leave its other rules alone."""

    def is_unlisted_caller(self, machine: Machine) -> bool:
        """Predict, without sending any packet, whether the machine's firewall would drop this computer's traffic."""

    def ssh_obstacle(self, machine: Machine) -> Obstacle | None:
        """Look for the reason that a machine does not answer SSH. This may take seconds."""


class Plugin(Protocol):
    """The Pulumi plugin that makes a host's VMs."""

    def prepare(self) -> None:
        """Set this computer up for the plugin, and tell the user what was changed."""

    def finish_deletions(self) -> None:
        """After the plugin has deleted VMs, report once what it left behind, and delete templates kept for them."""


class SystemNeeds(Protocol):
    """The packages and system settings that a host needs on this computer, and that only root can install."""

    def packages(self) -> dict[str, str]:
        """Map each program or file that the host needs to its Debian package."""

    def changes(self) -> dict[str, list[str]]:
        """Return the system changes that root still has to make, as a map from description to command."""


class Host(Protocol):
    """The place where a stack's VMs run."""

    # Whether `probe_targets` can simulate servers on the internet, and can watch a guest's network link.
    has_decoys: bool
    # Whether a connection that is already open keeps working after the firewall rules change to forbid it.
    keeps_open_connections: bool

    @property
    def images(self) -> Images: ...

    @property
    def installation(self) -> Installation: ...

    @property
    def witness(self) -> Witness | None:
        """The VM that tests whether firewall rules are in force, or None if the kernel's rules can be read instead."""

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
        """Return the user's local networks that the host can detect, to add to those listed in the stack file."""

    def own_addresses(self) -> Ranges:
        """Return the hypervisor's addresses, which no guest may ever be allowed to reach."""

    def is_online(self) -> bool:
        """Return whether guests can reach the internet. If not, there is no need to download GitHub's addresses."""

    def probe_targets(self, stack: Stack, machine: Machine) -> AbstractContextManager[ProbeTargets]:
        """Set up the addresses that this guest will try to reach during `agentvm verify`."""

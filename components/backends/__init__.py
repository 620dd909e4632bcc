"""The interface of a backend, which declares one kind of host's resources. The components decide what to make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from pulumi import Input, Output, Resource, ResourceOptions

from agentvm.errors import InputError
from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe

from ..step import StepResource

if TYPE_CHECKING:
    from pulumi_proxmoxve import VmLegacy

T = TypeVar("T")


@dataclass(frozen=True)
class TemplateRef:
    # Neither is an Output: that is unknown while Pulumi replaces the template, so it would replace the guests too.
    vm_id: int | None
    recipe: str  # The recipe's digest, which each VM records when it is created.
    resources: Sequence[Resource]
    links: bool = False  # Whether Proxmox's clones of it share its disk, rather than copy it.


@dataclass(frozen=True)
class VmRef:
    """A VM, as its firewall's resources refer to it."""

    resource: Resource
    key: Input[str]  # What the host finds the VM's firewall by: its VMID on Proxmox, and its address on the local host.
    instance_id: Output[str]  # Unique to each VM created. A resource with this input is replaced when the VM is.


class NetworkBackend(Protocol):
    def locate(self, name: str, vm: "VmRef | VmLegacy") -> VmRef:
        """Return the reference to a VM. Raise if this backend cannot give that VM a firewall."""

    def ipset(self, name: str, vm: VmRef, ipset: str, entries: Output[Ranges], opts: ResourceOptions) -> Resource: ...

    def rules(self, name: str, vm: VmRef, rules: Output[Sequence[Rule]], opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the VM's firewall rules, with the options in `agentvm.policy.OPTIONS`."""

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource: ...


class Backend(NetworkBackend, Protocol):
    """A stack's backend, which also makes the VMs."""

    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        """Declare the resources that must exist before any machine runs, and are deleted after all of them."""

    @property
    def stock_image(self) -> Callable[[str, Recipe | None, ResourceOptions], Output[str]] | None:
        """A function that has the host download the stock cloud image, or None if the Bake step gets it itself."""

    def template(self, name: str, recipe: str, image: Output[str], opts: ResourceOptions) -> TemplateRef: ...

    def vm(self, machine: Machine, template: TemplateRef, seed: StepResource, opts: ResourceOptions) -> VmRef:
        """Declare a VM that stays switched off after it is created."""

    def note_start(self, machine: Machine, start: Resource) -> None:
        """Learn which step starts the VM that was declared last. By default a backend has no use for that."""
        return

    def locate(self, name: str, vm: "VmRef | VmLegacy") -> VmRef:
        if not isinstance(vm, VmRef):
            raise InputError(f"{name}: a `Site` firewalls only its stack's VMs", "pass a `ProxmoxSite` for your own VM")
        return vm


def hidden(value: Output[T]) -> Output[T]:
    """Keep a value that a reviewer cannot read, such as a certificate, out of the preview.

    A firewall's rules are shown once already, as .fw text. Pulumi compares the lists of the Proxmox plugin by position,
    and would pair each rule with an unrelated one. Marking a value as secret is the one way to hide it that every
    version of Pulumi has.
    """
    return Output.secret(value)

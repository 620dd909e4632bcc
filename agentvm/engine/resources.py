"""The resources in Pulumi's state or in a preview, and what their URNs say about them.

A URN is `urn:pulumi:STACK::PROJECT::TYPES::NAME`. TYPES lists the resource's ancestors and then its own type, with `$`
between them. agentvm names each part of a machine `MACHINE` or `MACHINE.PART`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

_GUEST, _GATEWAY, _TEMPLATE = "agentvm:index:AgentVm", "agentvm:index:EgressGateway", "agentvm:index:GuestTemplate"
_STEP = "pulumi-python:dynamic/agentvm:"
_VMS = (f"{_STEP}LocalVm", "proxmoxve:index/vmLegacy:VmLegacy")

# The parts of a guest that can be deleted with no loss of work. Whatever is not listed counts as holding some.
_HOLD_NO_WORK = {
    _GUEST,
    "agentvm:index:ForgeIpSet",
    "agentvm:index:GuestFirewall",
    "proxmoxve:firewall/ipsetLegacy:IpsetLegacy",
    "proxmoxve:firewall/optionsLegacy:OptionsLegacy",
    "proxmoxve:firewall/rulesLegacy:RulesLegacy",
    "proxmoxve:index/fileLegacy:FileLegacy",
    *(_STEP + kind for kind in ("Base", "Configure", "Incarnation", "LocalIpSet", "LocalRules", "Seed", "Start")),
}


@dataclass(frozen=True)
class Resource:
    stored: Mapping[str, Any]  # The resource's entry in the state's JSON.

    @property
    def urn(self) -> str:
        return str(self.stored["urn"])

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[-1]

    @property
    def machine_name(self) -> str:
        return self.name.partition(".")[0]

    @property
    def types(self) -> list[str]:
        return self.urn.split("::", 3)[2].split("$")

    @property
    def kind(self) -> str:
        """The last word of its type: a step's `kind`, or the name of one of the plugin's classes."""
        return self.types[-1].rpartition(":")[2]

    @property
    def inputs(self) -> Mapping[str, Any]:
        return dict(self.stored.get("inputs", {}))

    @property
    def created(self) -> datetime | None:
        return datetime.fromisoformat(self.stored["created"]) if "created" in self.stored else None

    @property
    def is_vm(self) -> bool:
        return self.types[-1] in _VMS

    @property
    def is_part_of_gateway(self) -> bool:
        return _GATEWAY in self.types

    @property
    def is_part_of_template(self) -> bool:
        return _TEMPLATE in self.types

    @property
    def is_shared(self) -> bool:
        """Whether every machine depends on it: the template, the bridge, or a step of the stack as a whole."""
        return self.is_part_of_template or self.kind == "OwnBridge" or self.types[0].startswith(_STEP)

    @property
    def pattern(self) -> str:
        """Its URN as a pattern for `--target`. Pulumi refuses a plain URN that the state lacks, as after a failure."""
        return self.urn.replace(":pulumi:", ":*:", 1)

    def is_part_of_guest(self, name: str) -> bool:
        return _GUEST in self.types and self.machine_name == name


@dataclass(frozen=True)
class Change:
    """One step of a preview."""

    operation: str  # As Pulumi names it, such as "create", "update", "replace" or "delete".
    resource: Resource


def steps_of_kind(resources: Iterable[Resource], *kinds: str) -> list[Resource]:
    return [resource for resource in resources if resource.types[-1] in [_STEP + kind for kind in kinds]]


def guests_with_vms(resources: Iterable[Resource]) -> list[str]:
    """Name the guests whose VMs are among these resources."""
    return sorted({resource.name for resource in resources if resource.is_vm and _GUEST in resource.types})


def guests_at_risk(going: Iterable[Resource], state: Sequence[Resource]) -> list[str]:
    """Name the guests that may lose work if the resources in `going` are deleted from this state."""
    parents = {resource.urn: resource.stored.get("parent") for resource in state}

    def guest_of(resource: Resource) -> str:
        while resource.types[-1] != _GUEST and (parent := parents.get(resource.urn)):
            resource = Resource({"urn": parent})
        return resource.machine_name

    return sorted({guest_of(each) for each in going if _GUEST in each.types and each.types[-1] not in _HOLD_NO_WORK})

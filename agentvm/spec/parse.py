"""From settings to a whole, consistent `Stack`."""

import re
from ipaddress import IPv4Network
from typing import Any, TypeVar

from pydantic import ValidationError

from agentvm.errors import InputError
from agentvm.spec import consistency, messages
from agentvm.spec.stack import (
    MAX_GUESTS,
    Guest,
    HostSpec,
    LocalHostSpec,
    LocalNetwork,
    Network,
    ProxmoxHostSpec,
    Section,
    Stack,
    Template,
)
from agentvm.spec.values import shown

S = TypeVar("S", bound=Section)

_HOSTS: dict[str, type[HostSpec]] = {"local": LocalHostSpec, "proxmox": ProxmoxHostSpec}
_RESERVED_NAMES = ("builder", "gateway", "template")


def parse_stack(settings: dict[str, Any]) -> Stack:
    host = _host(_keys(settings.get("host"), "host"))
    network, template = (_keys(settings.get(name), name) for name in ("network", "template"))
    guests = _guests(_keys(settings.get("guests"), "guests", keep_empty=True))
    if isinstance(host, LocalHostSpec):
        stack = Stack(
            host=host,
            network=_local_network(network),
            template=_section(Template, {"address": LocalNetwork.BUILDER} | template, "template"),
            guests={
                name: _section(Guest, {"address": LocalNetwork.address_of(name)} | keys, f"guests.{name}")
                for name, keys in guests.items()
            },
        )
    else:
        stack = Stack(
            host=host,
            network=_section(Network, network, "network"),
            template=_section(Template, template, "template"),
            guests={name: _section(Guest, keys, f"guests.{name}") for name, keys in guests.items()},
        )
    consistency.check(stack)
    return stack


def _host(keys: dict[str, Any]) -> HostSpec:
    kind = keys.get("kind", "proxmox" if "endpoint" in keys else "local")
    model = _HOSTS.get(str(kind).strip().lower())
    if model is None:
        raise messages.bad_choice("host.kind", kind, list(_HOSTS))
    return _section(model, keys, "host")


def _local_network(keys: dict[str, Any]) -> Network:
    network = _section(Network, LocalNetwork.defaults() | keys, "network")
    if network.topology == "vlan":
        raise InputError("network.topology: `vlan` needs a Proxmox host", "write `lan`, or leave it out")
    for key, fixed in (("subnet", LocalNetwork.SUBNET), ("router", LocalNetwork.ROUTER)):
        if getattr(network, key) != fixed:
            raise InputError(f"network.{key}: the local host makes a private network of its own", "remove it")
    workstations = tuple(dict.fromkeys([IPv4Network(LocalNetwork.WORKSTATION), *network.workstations]))
    return network.model_copy(update={"workstations": workstations})


def _guests(guests: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if len(guests) > MAX_GUESTS:
        raise InputError(f"guests: there are {len(guests)}", f"keep a stack to {MAX_GUESTS} guests")
    for name in guests:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,30}[a-z0-9])?", name):
            raise InputError(
                f"guests: {shown(name)} cannot be a host name",
                "use up to 32 lower-case letters, digits and hyphens, starting with a letter",
            )
        if name in _RESERVED_NAMES:
            raise InputError(f"guests.{name}: agentvm uses this name itself", "choose another")
    return {name: _keys(keys, f"guests.{name}") for name, keys in guests.items()}


def _keys(value: object, where: str, *, keep_empty: bool = False) -> dict[str, Any]:
    """A mapping. A key with nothing after it, which Pulumi hands over as "", counts as left out."""
    if value is None or value == "":
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{where}: is not a set of keys", "indent `key: value` lines under it, with no dashes")
    return {key: entry for key, entry in value.items() if keep_empty or entry not in (None, "")}


def _section(model: type[S], keys: dict[str, Any], where: str) -> S:
    try:
        return model.model_validate(keys)
    except ValidationError as failure:
        raise messages.explain(failure, model, where) from None

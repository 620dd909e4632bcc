"""From settings to a whole, consistent `Stack`."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any, TypeVar

from pydantic import ValidationError

from agentvm.errors import InputError
from agentvm.spec import consistency, messages, slots
from agentvm.spec.names import DEFAULT_ALLOW
from agentvm.spec.stack import (
    GUEST_NAME,
    MAX_GUESTS,
    RESERVED_NAMES,
    Guest,
    HostSpec,
    LocalHostSpec,
    LocalNetwork,
    Network,
    ProxmoxHostSpec,
    Repo,
    Runs,
    Section,
    Stack,
    Template,
)
from agentvm.spec.values import shown

S = TypeVar("S", bound=Section)

_HOSTS: dict[str, type[HostSpec]] = {"local": LocalHostSpec, "proxmox": ProxmoxHostSpec}
_NOTHING = (None, "")  # Pulumi hands an empty section over as "".


def parse_stack(settings: dict[str, Any], held_slots: Mapping[str, int] | None = None) -> Stack:
    """`held_slots` are those of the guests that exist."""
    host = _host(_keys(settings.get("host"), "host"))
    network_keys = _given(Network, settings.get("network"), "network")
    template_keys = _given(Template, settings.get("template"), "template")
    guests = _guests(_keys(settings.get("guests"), "guests"))
    if local := isinstance(host, LocalHostSpec):
        network = _local_network(network_keys)
        template_keys = {"address": LocalNetwork.BUILDER} | template_keys
    else:
        network = _section(Network, network_keys, "network")
    if network.isolated:
        guests = _in_slots(guests, held_slots or {}, network.slots)
    elif local:
        guests = {name: {"address": LocalNetwork.address_of(name)} | keys for name, keys in guests.items()}
    stack = Stack(
        host=host,
        network=network,
        template=_section(Template, template_keys, "template"),
        guests={name: _section(Guest, keys, f"guests.{name}") for name, keys in guests.items()},
        repos=_repos(_keys(settings.get("repos"), "repos"), list(guests)),
        runs=section(Runs, settings.get("runs"), "runs"),
    )
    consistency.check(stack)
    return stack


def _in_slots(guests: dict[str, dict[str, Any]], held: Mapping[str, int], count: int) -> dict[str, dict[str, Any]]:
    """The guests' keys, with what `isolated` gives them."""
    asked = {
        name: _section(Guest, {"address": slots.SERVICE} | keys, f"guests.{name}") for name, keys in guests.items()
    }
    numbers = slots.assign({name: guest.slot for name, guest in asked.items()}, held, count)
    placed = {}
    for name, keys in guests.items():
        listed = "egress" not in keys or asked[name].egress == "allowlist"
        defaults = {"egress": "allowlist", "allow": DEFAULT_ALLOW} if listed else {}
        placed[name] = defaults | {"slot": numbers[name], "address": slots.Slot(numbers[name]).guest} | keys
    return placed


def _host(keys: dict[str, Any]) -> HostSpec:
    kind = keys.get("kind") or ("proxmox" if keys.get("endpoint") or keys.get("node") else "local")
    model = _HOSTS.get(str(kind).strip().lower())
    if model is None:
        raise messages.bad_choice("host.kind", kind, list(_HOSTS))
    for other, fields in _HOSTS.items():
        for key in keys:
            if key in fields.model_fields and key not in model.model_fields:
                raise InputError(f"host.{key}: is a key of a {other} host only", f"remove it, or write `kind: {other}`")
    return section(model, keys, "host")


def _local_network(keys: dict[str, Any]) -> Network:
    network = _section(Network, LocalNetwork.defaults() | keys, "network")
    if network.topology == "vlan":
        raise InputError("network.topology: `vlan` needs a Proxmox host", "write `isolated` or `lan`")
    for key, fixed in (("subnet", LocalNetwork.SUBNET), ("router", LocalNetwork.ROUTER)):
        if getattr(network, key) != fixed:
            raise InputError(f"network.{key}: the local host makes a private network of its own", "remove it")
    workstations = tuple(dict.fromkeys([IPv4Network(LocalNetwork.WORKSTATION), *network.workstations]))
    gateway = network.gateway_address or (LocalNetwork.GATEWAY if network.isolated else None)
    return network.model_copy(update={"workstations": workstations, "gateway_address": gateway})


def _guests(guests: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if len(guests) > MAX_GUESTS:
        raise InputError(f"guests: there are {len(guests)}", f"keep a stack to {MAX_GUESTS} guests")
    for name in guests:
        if not re.fullmatch(GUEST_NAME, name):
            raise InputError(
                f"guests: {shown(name)} cannot be a host name",
                "use up to 32 lower-case letters, digits and hyphens, starting with a letter",
            )
        if name in RESERVED_NAMES:
            raise InputError(f"guests.{name}: agentvm uses this name itself", "choose another")
        # Empty, these may well mean nothing at all, and the default would let the guest out.
        for key, nothing in (("egress", "`none` for no network"), ("allow", "`[]` for no name")):
            if _keys(guests[name], f"guests.{name}").get(key, "left out") in _NOTHING:
                raise InputError(f"guests.{name}.{key}: has no value", f"write {nothing}, or remove the key")
    return {name: _given(Guest, keys, f"guests.{name}") for name, keys in guests.items()}


def _repos(given: dict[str, Any], guests: list[str]) -> dict[str, Repo]:
    repos = {}
    for name, keys in given.items():
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,59}", name, re.ASCII):
            raise InputError(f"repos: {shown(name)} cannot name a repository", "use letters, digits, `-`, `_` and `.`")
        repos[name] = repo = section(Repo, keys, f"repos.{name}")
        if repo.guest and repo.guest not in guests:
            raise messages.bad_choice(f"repos.{name}.guest", repo.guest, guests)
    return repos


def section(model: type[S], value: object, where: str) -> S:
    return _section(model, _given(model, value, where), where)


def _given(model: type[Section], value: object, where: str) -> dict[str, Any]:
    """A known key with nothing after it counts as left out. Any other stays, to be refused."""
    keys = _keys(value, where)
    return {key: entry for key, entry in keys.items() if entry not in _NOTHING or key not in model.model_fields}


def _keys(value: object, where: str) -> dict[str, Any]:
    if value in _NOTHING:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{where}: is not a set of keys", "indent `key: value` lines under it, with no dashes")
    if list(value) == ["secure"] and isinstance(value["secure"], str):
        raise InputError(f"{where}: is encrypted, and only a secret can be", "set it again without --secret")
    return value


def _section(model: type[S], keys: dict[str, Any], where: str) -> S:
    try:
        return model.model_validate(keys)
    except ValidationError as failure:
        raise messages.explain(failure, model, where) from None

"""Parsing a stack file's settings into a complete, validated `Stack`."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any, TypeVar

from pydantic import ValidationError

from agentvm.errors import InputError
from agentvm.spec import consistency, key_conflicts, messages, names, services, slots
from agentvm.spec.document import SHARED
from agentvm.spec.section import Section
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
    Stack,
    Template,
)
from agentvm.spec.values import quote

S = TypeVar("S", bound=Section)

_HOSTS: dict[str, type[HostSpec]] = {"local": LocalHostSpec, "proxmox": ProxmoxHostSpec}
_EMPTY = (None, "")  # Pulumi passes an empty section as "".


def parse_stack(settings: dict[str, Any], held_slots: Mapping[str, int] | None = None) -> Stack:
    """Validate the settings and fill in defaults. `held_slots` has each existing guest's slot (gateway link number)."""
    if settings.get(SHARED):  # Without them, a guest could get a default that allows more than they do.
        raise InputError(f"{SHARED}: the shared settings were not read", "use the stack from its file in stacks/")
    host = _parse_host(_as_mapping(settings.get("host"), "host"))
    network_keys = _non_empty_keys(Network, settings.get("network"), "network")
    template_keys = _non_empty_keys(Template, settings.get("template"), "template")
    guests = _check_and_clean_guests(_as_mapping(settings.get("guests"), "guests"))
    if local := isinstance(host, LocalHostSpec):
        network = _parse_local_network(network_keys)
        template_keys = {"address": LocalNetwork.BUILDER} | template_keys
    else:
        network = _validate(Network, network_keys, "network")
    if network.isolated:
        guests = _apply_gateway_defaults(guests, held_slots or {}, network.slots)
    elif local:
        guests = {name: {"address": LocalNetwork.address_of(name)} | keys for name, keys in guests.items()}
    stack = Stack(
        host=host,
        network=network,
        template=_validate(Template, template_keys, "template"),
        services=_parse_services(_as_mapping(settings.get("services"), "services")),
        guests={name: _parse_guest(name, keys, network) for name, keys in guests.items()},
        repos=_parse_repos(_as_mapping(settings.get("repos"), "repos"), list(guests)),
        runs=parse_section(Runs, settings.get("runs"), "runs"),
    )
    stack = _without_default(stack)
    consistency.validate_stack(stack)
    key_conflicts.check(stack)
    return stack


def _apply_gateway_defaults(
    guests: dict[str, dict[str, Any]], held: Mapping[str, int], count: int
) -> dict[str, dict[str, Any]]:
    """Give each guest a default slot (its numbered link to the gateway), address and allowlist, where it sets none."""
    requested = {
        name: _validate(Guest, {"address": slots.SERVICE} | keys, f"guests.{name}") for name, keys in guests.items()
    }
    numbers = slots.assign({name: guest.slot for name, guest in requested.items()}, held, count)
    placed = {}
    for name, keys in guests.items():
        uses_allowlist = "egress" not in keys or requested[name].egress == "allowlist"
        defaults = {"egress": "allowlist", "allow": names.DEFAULT} if uses_allowlist else {}
        placed[name] = defaults | {"slot": numbers[name], "address": slots.Slot(numbers[name]).guest} | keys
    return placed


def _parse_host(keys: dict[str, Any]) -> HostSpec:
    kind = keys.get("kind") or ("proxmox" if keys.get("endpoint") or keys.get("node") else "local")
    model = _HOSTS.get(str(kind).strip().lower())
    if model is None:
        raise messages.bad_choice_error("host.kind", kind, list(_HOSTS))
    for other, other_model in _HOSTS.items():
        for key in keys:
            if key in other_model.model_fields and key not in model.model_fields:
                raise InputError(f"host.{key}: is a key of a {other} host only", f"remove it, or write `kind: {other}`")
    return parse_section(model, keys, "host")


def _parse_local_network(keys: dict[str, Any]) -> Network:
    fixed = {"subnet": LocalNetwork.SUBNET, "router": LocalNetwork.ROUTER}
    network = _validate(Network, fixed | {"workstations": [], "dns": [LocalNetwork.RESOLVER]} | keys, "network")
    if network.topology == "vlan":
        raise InputError("network.topology: `vlan` needs a Proxmox host", "write `isolated` or `lan`")
    for key, value in fixed.items():
        if getattr(network, key) != value:
            raise InputError(f"network.{key}: the local host makes a private network of its own", "remove it")
    workstations = tuple(dict.fromkeys([IPv4Network(LocalNetwork.WORKSTATION), *network.workstations]))
    gateway = network.gateway_address or (LocalNetwork.GATEWAY if network.isolated else None)
    return network.model_copy(update={"workstations": workstations, "gateway_address": gateway})


def _check_and_clean_guests(guests: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if len(guests) > MAX_GUESTS:
        raise InputError(f"guests: there are {len(guests)}", f"keep a stack to {MAX_GUESTS} guests")
    for name in guests:
        if not re.fullmatch(GUEST_NAME, name):
            raise InputError(
                f"guests: {quote(name)} cannot be a host name",
                "use up to 32 lower-case letters, digits and hyphens, starting with a letter",
            )
        if name in RESERVED_NAMES:
            raise InputError(f"guests.{name}: agentvm uses this name itself", "choose another")
        # An empty key gets its default. Refuse that for these two, where the user may have meant "allow nothing".
        for key, nothing in (("egress", "`none` for no network"), ("allow", "`[]` for no name")):
            if _as_mapping(guests[name], f"guests.{name}").get(key, "left out") in _EMPTY:
                raise InputError(f"guests.{name}.{key}: has no value", f"write {nothing}, or remove the key")
    return {name: _non_empty_keys(Guest, keys, f"guests.{name}") for name, keys in guests.items()}


def _without_default(stack: Stack) -> Stack:
    # A parsed stack has the presets in place of `default`, so that a diff can look each one up at either revision.
    guests = {
        name: guest.model_copy(update={"allow": names.without_default(guest.allow, stack.default_allow(name))})
        for name, guest in stack.guests.items()
    }
    return stack.model_copy(update={"guests": guests})


def _parse_guest(name: str, keys: dict[str, Any], network: Network) -> Guest:
    guest = _validate(Guest, keys, f"guests.{name}")
    if guest.id_offset and not guest.id and network.gateway_id:
        return _validate(Guest, keys | {"id": network.gateway_id + guest.id_offset}, f"guests.{name}")
    return guest


def _parse_services(given: dict[str, Any]) -> dict[str, services.Service]:
    if len(given) > services.MAX_SERVICES:
        raise InputError(f"services: there are {len(given)}", f"keep a stack to {services.MAX_SERVICES} services")
    parsed = {}
    for name, keys in given.items():
        if not re.fullmatch(services.SERVICE_NAME, name):
            raise InputError(
                f"services: {quote(name)} cannot name a service",
                "use up to 32 lower-case letters, digits and hyphens, starting with a letter",
            )
        parsed[name] = parse_section(services.Service, keys, f"services.{name}")
        services.check(name, parsed[name])
    return parsed


def _parse_repos(given: dict[str, Any], guests: list[str]) -> dict[str, Repo]:
    repos = {}
    for name, keys in given.items():
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,59}", name, re.ASCII):
            raise InputError(f"repos: {quote(name)} cannot name a repository", "use letters, digits, `-`, `_` and `.`")
        repos[name] = repo = parse_section(Repo, keys, f"repos.{name}")
        if repo.guest and repo.guest not in guests:
            raise messages.bad_choice_error(f"repos.{name}.guest", repo.guest, guests)
    return repos


def parse_section(model: type[S], value: object, where: str) -> S:
    return _validate(model, _non_empty_keys(model, value, where), where)


def _non_empty_keys(model: type[Section], value: object, where: str) -> dict[str, Any]:
    """Drop known keys that have no value, so that they get their defaults. Unknown keys stay, to be reported."""
    keys = _as_mapping(value, where)
    return {key: entry for key, entry in keys.items() if entry not in _EMPTY or key not in model.model_fields}


def _as_mapping(value: object, where: str) -> dict[str, Any]:
    if value in _EMPTY:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{where}: is not a set of keys", "indent `key: value` lines under it, with no dashes")
    if list(value) == ["secure"] and isinstance(value["secure"], str):
        raise InputError(f"{where}: is encrypted, and only a secret can be", "set it again without --secret")
    return value


def _validate(model: type[S], keys: dict[str, Any], where: str) -> S:
    try:
        return model.model_validate(keys)
    except ValidationError as failure:
        raise messages.to_input_error(failure, model, where) from None

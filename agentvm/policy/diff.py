"""Describing what each guest can reach under one version of a stack but not under another."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from agentvm.policy import fw, rendering
from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, compile_firewall
from agentvm.policy.evaluator.tables import TCP
from agentvm.policy.proof.accepted import accepted_packets
from agentvm.policy.proof.descriptions import describe, describe_addresses
from agentvm.policy.proof.intervals import IntervalSet, address_set
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES, PacketPattern, PacketSet, packets, union
from agentvm.policy.ranges import Ranges, local_ranges
from agentvm.spec import Stack, names

_NO_LIMIT = 1 << 20  # A list length so high that no list is cut short: a reviewer must see every entry.


@dataclass(frozen=True)
class StackVersion:
    """One revision of a stack, with the allowlist presets and the address ranges of git hosts (`forges`) it used."""

    stack: Stack
    forges: Ranges
    presets: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class AccessChange:
    guest: str | None  # None if the change concerns the whole stack.
    kind: Literal["gained", "lost", "added", "removed", "changed"]
    text: str


@dataclass(frozen=True)
class _Access:
    """What one guest can reach and use, and who can reach it. Its own address is left out, as that is not access."""

    direct: PacketSet = field(default_factory=PacketSet)  # The packets that are allowed by address, not by name.
    public_https: PacketSet = field(default_factory=PacketSet)  # The part of `direct` that is HTTPS to the internet.
    names: tuple[str, ...] = ()
    every_name: bool = False
    services: tuple[str, ...] = ()
    privileges: tuple[str, ...] = ()
    workstations: IntervalSet = field(default_factory=IntervalSet)
    keys: tuple[str, ...] = ()


def changes(old: StackVersion | None, new: StackVersion) -> list[AccessChange]:
    """Return the differences between two versions of a stack. `old` is None if the stack is new."""
    found = list(_stack_changes(old.stack, new.stack)) if old else [AccessChange(None, "added", "the stack is new")]
    old_guests = old.stack.guests if old else {}
    new_guests = new.stack.guests
    for name in {**new_guests, **old_guests}:
        if name not in old_guests:
            found.append(AccessChange(name, "added", f"{name} is a new guest, with egress {new_guests[name].egress}"))
        elif name not in new_guests:
            found.append(AccessChange(name, "removed", f"{name} is removed"))
        elif old_guests[name].egress != new_guests[name].egress:
            text = _describe_change(f"{name}'s egress", old_guests[name].egress, new_guests[name].egress)
            found.append(AccessChange(name, "changed", text))
        before, after = _guest_access(old, name), _guest_access(new, name)
        found += [AccessChange(name, "gained", text) for text in _describe_extra_access(name, after, before, "now")]
        if name in new_guests:
            lost = _describe_extra_access(name, before, after, "no longer")
            found += [AccessChange(name, "lost", text) for text in lost]
    return found


def _stack_changes(old: Stack, new: Stack) -> Iterator[AccessChange]:
    before, after = _compared_settings(old), _compared_settings(new)
    for key in after:
        if key in before and before[key] != after[key]:
            yield AccessChange(None, "changed", _describe_change(key, before[key], after[key]))
    was, now = (address_set(local_ranges(stack), 4) for stack in (old, new))
    if public := was - now:
        yield AccessChange(None, "gained", f"{describe_addresses(public, 4, _NO_LIMIT)} no longer counts as local")
    if local := now - was:
        yield AccessChange(None, "lost", f"{describe_addresses(local, 4, _NO_LIMIT)} now counts as local")


def _compared_settings(stack: Stack) -> dict[str, str]:
    host = stack.host.model_dump(mode="json", include={"kind", "uplink", "endpoint", "node"})
    network = stack.network.model_dump(mode="json", include={"topology", "bridge", "vlan", "subnet", "router"})
    network["dns"] = ", ".join(sorted(map(str, stack.network.dns)))
    sections = {"host": host, "network": network}
    return {f"{name}.{key}": str(value).lower() for name, keys in sections.items() for key, value in keys.items()}


def _describe_change(what: str, old: str, new: str) -> str:
    return f"{what} is now {new}, and was {old}"


def _describe_extra_access(guest: str, one: _Access, other: _Access, when: str) -> Iterator[str]:
    """Yield a sentence for each thing that `one` allows and `other` does not. `when` is "now" or "no longer"."""
    direct, targets = one.direct - other.direct, _missing_from(one.services, other.services)
    if one.public_https and not other.public_https:
        targets.append("every public address tcp/443")
        direct -= one.public_https
    targets += describe(direct, "out", _NO_LIMIT)
    # An allowed host name opens ports 80 and 443. If `other` already has 443 to every public address, only 80 is new.
    ports = " tcp/80" if other.public_https else ""
    if not other.every_name:
        listed = [name for name in one.names if not names.entries_allowing(other.names, name)]
        targets += [name + ports for name in (["every public name"] if one.every_name else listed)]
    yield from (f"{guest} can {when} reach {target}" for target in targets)
    yield from (f"{guest} can {when} use {privilege}" for privilege in _missing_from(one.privileges, other.privileges))
    if workstations := one.workstations - other.workstations:
        yield f"{describe_addresses(workstations, 4, _NO_LIMIT)} can {when} reach {guest} by SSH and Mosh"
    yield from (f"the key {key} can {when} log in to {guest}" for key in _missing_from(one.keys, other.keys))


def _missing_from(entries: Iterable[str], others: tuple[str, ...]) -> list[str]:
    return [each for each in entries if each not in others]


def _guest_access(version: StackVersion | None, name: str) -> _Access:
    if not version or not (guest := version.stack.guests.get(name)):
        return _Access()
    network, local = version.stack.network, address_set(local_ranges(version.stack), 4)
    entries = guest.allow if guest.egress == "allowlist" else ()
    listed = names.expand(each for entry in entries for each in version.presets.get(entry, (entry,)))
    services = [hole.replace(":", " tcp/") for hole in guest.holes]
    https = PacketSet()
    if network.isolated:
        forges = [
            forge for forge in network.forges if guest.egress == "internet" or names.entries_allowing(listed, forge)
        ]
        services += [f"{forge} tcp/22" for forge in forges]
        direct = _tcp_packets(address_set(version.forges if forges else (), 4) - local, 22)
    else:
        direct = _outbound_packets(version, name)
        https = direct & _tcp_packets(ALL_ADDRESSES[4] - local, 443)
    privileges = {"the gateway's API key": guest.api_key, "sudo": guest.sudo}
    for mount in guest.mounts:
        privileges[f"the folder {mount.path}, {'writable' if mount.writable else 'read-only'}"] = True
    return _Access(
        direct=direct,
        public_https=https,
        names=listed,
        every_name=network.isolated and guest.egress == "internet",
        services=tuple(services),
        privileges=tuple(privilege for privilege, granted in privileges.items() if granted),
        workstations=address_set(network.workstations, 4),
        keys=tuple(f"{key.split()[0]} ...{key.split()[1][-16:]}" for key in guest.keys),
    )


def _outbound_packets(version: StackVersion, name: str) -> PacketSet:
    text = fw.render(rendering.rules_of(version.stack, name, version.forges))
    sent = accepted_packets(compile_firewall(ENABLED_CLUSTER, text, {"net0": FILTERED_NIC}).nics["net0"], "out")
    return union(
        PacketSet((PacketPattern(family, fields._replace(src=ALL_ADDRESSES[family])),))
        for family, fields in sent.patterns
    )


def _tcp_packets(addresses: IntervalSet, port: int) -> PacketSet:
    return packets(4, dst=addresses, protocol=TCP, dport=IntervalSet.from_values(port))

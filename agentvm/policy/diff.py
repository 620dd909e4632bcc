"""What each guest can reach under one version of a stack and not under another, in words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from agentvm.policy import fw, rendering
from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, compile_firewall
from agentvm.policy.evaluator.names import TCP
from agentvm.policy.proof import PacketSet, Spans, describe, packets, reach, spans_of, union
from agentvm.policy.proof.boxes import ADDRESSES, Box
from agentvm.policy.proof.words import describe_addresses
from agentvm.policy.ranges import Ranges, local_ranges
from agentvm.spec import Guest, Stack, names

_ALL = 1 << 20  # A review is shown every entry.

Kind = Literal["gained", "lost", "added", "removed", "changed"]


@dataclass(frozen=True)
class Version:
    stack: Stack
    forges: Ranges
    presets: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Change:
    guest: str | None  # None for the whole stack.
    kind: Kind
    text: str


@dataclass(frozen=True)
class _Reach:
    """One guest's, with nothing in it that depends on its address or its slot."""

    direct: PacketSet = field(default_factory=PacketSet)
    public_https: PacketSet = field(default_factory=PacketSet)  # The part of `direct` that is too large to list.
    names: tuple[str, ...] = ()
    every_name: bool = False
    services: tuple[str, ...] = ()
    powers: tuple[str, ...] = ()
    callers: Spans = field(default_factory=Spans)
    keys: tuple[str, ...] = ()


def changes(old: Version | None, new: Version) -> list[Change]:
    """`old` is None where there was no such stack."""
    found = list(_of_stack(old.stack, new.stack)) if old else [Change(None, "added", "the stack is new")]
    were, are = old.stack.guests if old else {}, new.stack.guests
    for name in {**are, **were}:
        if name not in were:
            found.append(Change(name, "added", f"{name} is a new guest, with egress {are[name].egress}"))
        elif name not in are:
            found.append(Change(name, "removed", f"{name} is removed"))
        elif were[name].egress != are[name].egress:
            found.append(Change(name, "changed", _became(f"{name}'s egress", were[name].egress, are[name].egress)))
        before, after = _reach(old, name), _reach(new, name)
        found += [Change(name, "gained", text) for text in _beyond(name, after, before, "now")]
        found += [Change(name, "lost", text) for text in _beyond(name, before, after, "no longer") if name in are]
    return found


def _of_stack(old: Stack, new: Stack) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    for key in after:
        if key in before and before[key] != after[key]:
            yield Change(None, "changed", _became(key, before[key], after[key]))
    was, now = (spans_of(local_ranges(stack), 4) for stack in (old, new))
    if public := was - now:
        yield Change(None, "gained", f"{describe_addresses(public, 4, _ALL)} no longer counts as local")
    if local := now - was:
        yield Change(None, "lost", f"{describe_addresses(local, 4, _ALL)} now counts as local")


def _settings(stack: Stack) -> dict[str, str]:
    host = stack.host.model_dump(mode="json", include={"kind", "uplink", "endpoint", "node"})
    network = stack.network.model_dump(mode="json", include={"topology", "bridge", "vlan", "subnet", "router"})
    network["dns"] = ", ".join(sorted(map(str, stack.network.dns)))
    sections = {"host": host, "network": network}
    return {f"{name}.{key}": str(value).lower() for name, keys in sections.items() for key, value in keys.items()}


def _became(what: str, old: str, new: str) -> str:
    return f"{what} is now {new}, and was {old}"


def _beyond(guest: str, one: _Reach, other: _Reach, when: str) -> Iterator[str]:
    """What `one` has and `other` lacks."""
    direct, targets = one.direct - other.direct, _only(one.services, other.services)
    if one.public_https and not other.public_https:
        targets.append("every public address tcp/443")
        direct -= one.public_https
    targets += describe(direct, "out", _ALL)
    # Whoever may dial every public address has every name's 443 with it.
    ports = " tcp/80" if other.public_https else ""
    if not other.every_name:
        listed = [name for name in one.names if not names.covering(other.names, name)]
        targets += [name + ports for name in (["every public name"] if one.every_name else listed)]
    yield from (f"{guest} can {when} reach {target}" for target in targets)
    yield from (f"{guest} can {when} use {power}" for power in _only(one.powers, other.powers))
    if callers := one.callers - other.callers:
        yield f"{describe_addresses(callers, 4, _ALL)} can {when} reach {guest} by SSH and Mosh"
    yield from (f"the key {key} can {when} log in to {guest}" for key in _only(one.keys, other.keys))


def _only(these: Iterable[str], others: tuple[str, ...]) -> list[str]:
    return [each for each in these if each not in others]


def _reach(version: Version | None, name: str) -> _Reach:
    if not version or not (guest := version.stack.guests.get(name)):
        return _Reach()
    network, local = version.stack.network, spans_of(local_ranges(version.stack), 4)
    listed = _listed(guest, version)
    services = [hole.replace(":", " tcp/") for hole in guest.holes]
    https = PacketSet()
    if network.isolated:
        forges = [forge for forge in network.forges if guest.egress == "internet" or names.covering(listed, forge)]
        services += [f"{forge} tcp/22" for forge in forges]
        direct = _tcp(spans_of(version.forges if forges else (), 4) - local, 22)
    else:
        direct = _through_its_nic(version, name)
        https = direct & _tcp(ADDRESSES[4] - local, 443)
    powers = {"the gateway's API key": guest.api_key, "sudo": guest.sudo}
    for mount in guest.mounts:
        powers[f"the folder {mount.path}, {'writable' if mount.writable else 'read-only'}"] = True
    return _Reach(
        direct=direct,
        public_https=https,
        names=listed,
        every_name=network.isolated and guest.egress == "internet",
        services=tuple(services),
        powers=tuple(power for power, granted in powers.items() if granted),
        callers=spans_of(network.workstations, 4),
        keys=tuple(f"{key.split()[0]} ...{key.split()[1][-16:]}" for key in guest.keys),
    )


def _listed(guest: Guest, version: Version) -> tuple[str, ...]:
    entries = guest.allow if guest.egress == "allowlist" else ()
    return names.expand(name for entry in entries for name in version.presets.get(entry, (entry,)))


def _through_its_nic(version: Version, name: str) -> PacketSet:
    text = fw.render(rendering.rules_of(version.stack, name, version.forges))
    sent = reach(compile_firewall(ENABLED_CLUSTER, text, {"net0": FILTERED_NIC}).nics["net0"], "out")
    return union(PacketSet((Box(family, sides._replace(src=ADDRESSES[family])),)) for family, sides in sent.boxes)


def _tcp(addresses: Spans, port: int) -> PacketSet:
    return packets(4, dst=addresses, protocol=TCP, dport=Spans.only(port))

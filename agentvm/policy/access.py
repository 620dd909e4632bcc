"""Working out what a guest can reach and use, from facts that both a stack file and a deployed stack can supply."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from agentvm.agents.providers import PROVIDERS
from agentvm.policy import fw, rendering
from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, compile_firewall
from agentvm.policy.evaluator.tables import TCP
from agentvm.policy.proof.accepted import accepted_packets
from agentvm.policy.proof.intervals import IntervalSet, address_set
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES, PacketPattern, PacketSet, packets, union
from agentvm.policy.ranges import Ranges, local_ranges
from agentvm.spec import Stack, grantable, names
from agentvm.spec.paths import Mount
from agentvm.spec.services import Service


@dataclass(frozen=True)
class GuestFacts:
    egress: str
    firewall: str | None  # The guest's .fw text, or None if it is behind the gateway, which then decides its reach.
    names: tuple[str, ...]  # The allowlist, with its presets expanded.
    holes: tuple[str, ...]
    api_key: tuple[str, ...]  # The providers whose key the gateway adds.
    sudo: bool
    mounts: tuple[Mount, ...]
    keys: tuple[str, ...]
    budget: int | None
    upload: tuple[str, ...]
    services: Mapping[str, Service]
    extensions: bool = False
    # The names that are open during each repository's set-up, whether or not the allowlist has them too.
    setup_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    """All that decides the guests' access in one version of a stack."""

    guests: Mapping[str, GuestFacts]
    settings: Mapping[str, str]  # The host's and the network's keys, as far as they are known.
    workstations: IntervalSet
    local: IntervalSet | None  # None if that is not known, which is so only if no guest can reach a public address.
    forge_names: tuple[str, ...]
    forges: Ranges
    read_only: bool = True  # Whether registries are.

    def during_setups(self, name: str) -> dict[str, "Facts"]:
        """Return, by repository, the facts that hold while the guest has that repository's `setup_allow`."""
        if not (guest := self.guests.get(name)):
            return {}
        return {
            repository: replace(self, guests={name: replace(guest, names=names.expand((*guest.names, *more)))})
            for repository, more in guest.setup_names.items()
        }


@dataclass(frozen=True)
class StackVersion:
    """One revision of a stack, with the allowlist presets and the address ranges of git hosts (`forges`) it used."""

    stack: Stack
    forges: Ranges
    presets: Mapping[str, tuple[str, ...]]

    def firewall(self, machine: str) -> str:
        return fw.render(rendering.rules_of(self.stack, machine, self.forges))

    def facts(self) -> Facts:
        network = self.stack.network
        host = self.stack.host.model_dump(mode="json", include={"kind", "uplink", "endpoint", "node"})
        link = network.model_dump(mode="json", include={"topology", "bridge", "vlan", "subnet", "router", "dns"})
        return Facts(
            guests={name: self._guest_facts(name) for name in self.stack.guests},
            settings=settings_as_text("host", host) | settings_as_text("network", link),
            workstations=address_set(network.workstations, 4),
            local=address_set(local_ranges(self.stack), 4),
            forge_names=network.forges,
            forges=self.forges,
        )

    def setup_names(self, guest: str) -> dict[str, tuple[str, ...]]:
        return {repo: self._expand(entries) for repo, entries in grantable.during_setup(self.stack, guest).items()}

    def _expand(self, entries: tuple[str, ...]) -> tuple[str, ...]:
        return names.expand(each for entry in entries for each in self.presets.get(entry, (entry,)))

    def _guest_facts(self, name: str) -> GuestFacts:
        guest = self.stack.guests[name]
        entries = guest.allow if guest.egress == "allowlist" else ()
        return GuestFacts(
            egress=guest.egress,
            firewall=None if self.stack.network.isolated else self.firewall(name),
            names=self._expand(entries),
            holes=guest.holes,
            api_key=tuple(provider.name for provider in self.stack.keys_of(name)),
            sudo=guest.sudo,
            mounts=guest.mounts,
            keys=guest.keys,
            budget=guest.budget,
            upload=guest.upload,
            services={each: self.stack.services[each] for each in guest.services},
            extensions=guest.extensions,
            setup_names=self.setup_names(name),
        )


@dataclass(frozen=True)
class Access:
    """What one guest can reach and use, and who can reach it. Its own address is left out, as that is not access."""

    direct: PacketSet = field(default_factory=PacketSet)  # The packets that are allowed by address, not by name.
    public_https: PacketSet = field(default_factory=PacketSet)  # The part of `direct` that is HTTPS to the internet.
    names: tuple[str, ...] = ()
    every_name: bool = False
    services: tuple[str, ...] = ()
    privileges: tuple[str, ...] = ()
    workstations: IntervalSet = field(default_factory=IntervalSet)
    keys: tuple[str, ...] = ()


def during_setup_of(repository: str) -> str:
    return f"during the set-up of {repository} alone"


def settings_as_text(section: str, keys: Mapping[str, object]) -> dict[str, str]:
    """Return a section's values in the form in which `Facts.settings` holds them."""
    return {
        f"{section}.{key}": ", ".join(sorted(map(str, value))) if isinstance(value, list) else str(value).lower()
        for key, value in keys.items()
    }


def access_of(facts: Facts | None, name: str) -> Access:
    """Return the named guest's access, which is none at all if the stack or the guest does not exist."""
    if not facts or not (guest := facts.guests.get(name)):
        return Access()
    local = facts.local or IntervalSet()
    services = [hole.replace(":", " tcp/") for hole in guest.holes]
    every_name = guest.firewall is None and guest.egress == "internet"
    https = PacketSet()
    if guest.firewall is None:
        forges = [forge for forge in facts.forge_names if every_name or names.entries_allowing(guest.names, forge)]
        services += [f"{forge} tcp/22" for forge in forges]
        direct = _tcp_packets(address_set(facts.forges if forges else (), 4) - local, 22)
    else:
        direct = _outbound_packets(guest.firewall)
        https = direct & _tcp_packets(ALL_ADDRESSES[4] - local, 443)
    budget = f", within its {guest.budget} requests a day" if guest.budget else ""
    privileges = {f"the gateway's {PROVIDERS[each].title} API key{budget}": True for each in guest.api_key}
    privileges["sudo"] = guest.sudo
    privileges |= {f"the service {each} ({service.summary})": True for each, service in guest.services.items()}
    privileges["extensions: any hook, plugin or MCP server"] = guest.extensions
    for mount in guest.mounts:
        privileges[f"the folder {mount.path}, {'writable' if mount.writable else 'read-only'}"] = True
    return Access(
        direct=direct,
        public_https=https,
        names=guest.names,
        every_name=every_name,
        services=tuple(services),
        privileges=tuple(privilege for privilege, granted in privileges.items() if granted),
        workstations=facts.workstations,
        keys=tuple(f"{key.split()[0]} ...{key.split()[1][-16:]}" for key in guest.keys),
    )


def _outbound_packets(firewall: str) -> PacketSet:
    sent = accepted_packets(compile_firewall(ENABLED_CLUSTER, firewall, {"net0": FILTERED_NIC}).nics["net0"], "out")
    return union(
        PacketSet((PacketPattern(family, fields._replace(src=ALL_ADDRESSES[family])),))
        for family, fields in sent.patterns
    )


def _tcp_packets(addresses: IntervalSet, port: int) -> PacketSet:
    return packets(4, dst=addresses, protocol=TCP, dport=IntervalSet.from_values(port))

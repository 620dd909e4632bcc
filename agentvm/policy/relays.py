"""Planning what the gateway relays for each guest, and rendering the configuration files of its daemons."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from pydantic import BaseModel

from agentvm import data, templates
from agentvm.agents.providers import PROVIDERS
from agentvm.policy import requests
from agentvm.policy.ranges import Ranges, local_ranges, merge_ranges, subtract_ranges
from agentvm.spec import Stack, names, registries, slots
from agentvm.spec.agent_keys import StoredKeys
from agentvm.spec.services import GITHUB, GITHUB_API, Service

EVERY_NAME = "*"
# The gateway's firewall tells NICs apart by Linux interface group: this for the outer NIC, the slot number for others.
OUTER_GROUP = 100

_TEMPLATE_DIRECTORY = data.CLOUD_INIT / "gateway" / "policy"


class Grants(BaseModel, frozen=True):
    """What the gateway allows one guest to reach. A field that is None stays out of Pulumi's state and its diffs."""

    slot: int
    names: tuple[str, ...]
    holes: tuple[str, ...]
    api_key: StoredKeys
    budget: int | None = None
    upload: tuple[str, ...] | None = None  # The presets of the registries that are not read-only for this guest.
    services: tuple[str, ...] | None = None

    def lists(self, host: str) -> bool:
        return EVERY_NAME in self.names or bool(names.entries_allowing(self.names, host))

    def buckets(self) -> list[str]:
        """Return the presets whose bucket is all that the guest may reach of an object store."""
        return [
            preset
            for preset in registries.with_buckets()
            if any(map(self.lists, registries.hosts_of([preset]))) and not self.lists(registries.store_of(preset))
        ]


class Relays(BaseModel, frozen=True):
    """The settings from which all of the gateway's configuration files are rendered."""

    guests: dict[str, Grants]
    slots: int
    workstations: Ranges
    dns: tuple[IPv4Address, ...]
    local: Ranges
    forge_names: tuple[str, ...]
    forges: Ranges
    services: dict[str, Service] | None = None  # Only the services that some guest has.
    read_only: bool = False  # Whether registries are. They were not in the gateways of format version 1.

    def services_of(self, guest: str) -> dict[str, Service]:
        return {name: (self.services or {})[name] for name in self.guests[guest].services or ()}

    def served_hosts(self, guest: str) -> set[str]:
        """Return the hosts at which the guest has a service or a bucket."""
        stores = map(registries.store_of, self.guests[guest].buckets())
        return {*stores, *(host for service in self.services_of(guest).values() for host in service.hosts)}

    def service_rules(self) -> list[requests.RequestRule]:
        """Return the rules for each guest's served hosts."""
        rules: list[requests.RequestRule] = []
        for guest, granted in sorted(self.guests.items()):
            rules += requests.service_rules(guest, self.services_of(guest))
            rules += [requests.bucket_rule(guest, preset) for preset in granted.buckets()]
        return rules

    def readable_names(self) -> list[str]:
        """Return the names for which the gateway has certificates. `agentvm allow` never needs another."""
        served = {host for service in (self.services or {}).values() for host in service.hosts}
        return sorted({*registries.preset_by_host(), *_stores(), GITHUB, GITHUB_API, *served})


@dataclass(frozen=True)
class Limits:
    """What one guest may have at once. The totals fit the gateway's memory, and no guest can use another's share."""

    guests: int
    all_connections = 3000
    api_calls = 64
    target_bytes = 4096  # A request's path and query.
    header_bytes = 8192

    @property
    def connections(self) -> int:
        return self.all_connections // max(self.guests, 3)

    @property
    def requests(self) -> int:
        """The requests that are being read. HTTP/2 carries many on one connection, and each has its own buffers."""
        return self.connections // 2


@dataclass(frozen=True)
class ProxyOptions:
    """What depends on where the proxy runs. The defaults are for a gateway's VM, which has its network to itself."""

    descriptors: Mapping[str, Sequence[int]] | None = None  # By frontend, the sockets that it inherits for its port.
    socket_prefix: str = "abns@agentvm-"  # How the addresses begin at which the gateway's parts call each other.
    nameserver: str | None = None  # An ADDRESS:PORT to ask in place of the stack's resolvers.
    reads_resolv_conf: bool = False
    strict_limits: bool = True  # Whether the proxy refuses to start with fewer open files than `maxconn` needs.
    advice: Mapping[str, str] = field(default_factory=dict)  # By verdict, what replaces the text in advice.j2.
    has_why: bool = True  # Whether the callers have the `agentvm-why` command.

    def address(self, frontend: str, port: int) -> str:
        """Return where a frontend listens. HAProxy needs an address even for one that inherits no socket."""
        if self.descriptors is None:
            return f":{port}"
        inherited = ",".join(f"fd@{descriptor}" for descriptor in self.descriptors.get(frontend, ()))
        return inherited or f"{self.socket_prefix}unused-{frontend}"


_IN_A_VM = ProxyOptions()


def plan_relays(stack: Stack, forges: Ranges) -> Relays:
    network, local = stack.network, local_ranges(stack)
    used = {name for guest in stack.guests.values() for name in guest.services}
    return Relays(
        guests={name: _plan_grants(stack, name) for name in stack.guests},
        slots=network.slots,
        workstations=merge_ranges(network.workstations),
        dns=network.dns,
        local=local,
        forge_names=network.forges,
        forges=subtract_ranges(forges, local),
        services={name: stack.services[name] for name in sorted(used)} or None,
        read_only=True,
    )


def timed_grant(entries: Sequence[str]) -> dict[str, list[str]]:
    """Return what the gateway needs to open these allow entries for a time, as it would if they were under `allow`."""
    granted = Grants(slot=0, names=names.expand(entries), holes=(), api_key=())
    buckets = {key for preset in granted.buckets() for key in (preset, registries.store_of(preset))}
    return {"entries": list(entries), "names": list(granted.names), "buckets": sorted(buckets)}


def key_grant(provider: str) -> str:
    """Return what stands for a provider's key in grants.acl. It has no dot, so that no wildcard matches it."""
    return f"{provider}-api-key"


def relayed_urls(providers: Iterable[str]) -> dict[str, str]:
    """Return, by each of these providers' hosts, the URL at which a guest calls its models through the gateway."""
    return {PROVIDERS[name].host: slots.RELAY + PROVIDERS[name].paths[0] for name in providers}


def proxy_lists(relays: Relays) -> dict[str, list[str]]:
    """Return the lines of each .acl file of the gateway's proxy. HOST@GUEST allows GUEST a host, which has no @."""
    lists: dict[str, list[object]] = {name: [] for name in ("exact", "endings", "grants", "uploads", "served")}
    for guest, granted in relays.guests.items():
        entries: dict[str, Iterable[str]] = {
            "exact": [name for name in (*granted.names, *granted.holes) if not name.startswith("*")],
            "endings": [name[1:] for name in granted.names if name.startswith("*")],
            "grants": map(key_grant, granted.api_key),
            "uploads": registries.hosts_of(granted.upload or ()),
            "served": relays.served_hosts(guest),
        }
        for name, targets in entries.items():
            lists[name] += [f"{target}@{guest}" for target in targets]
    lists |= {"local": [*relays.local, slots.ANSWERS], "forges": [*relays.forges]}
    return {f"{name}.acl": sorted(map(str, entries)) for name, entries in lists.items()}


def gateway_files(relays: Relays, proxy: ProxyOptions = _IN_A_VM) -> dict[str, str]:
    """Return the contents of every file in /etc/agentvm/gateway."""
    forges = {name: slots.FORGE_ADDRESSES[index] for index, name in enumerate(relays.forge_names, 1)}
    lines = proxy_lists(relays) | {
        "guests.map": [f"{slots.Slot(granted.slot).guest} {name}" for name, granted in sorted(relays.guests.items())],
        "forges.map": [f"{address} {name}" for name, address in forges.items()],
        "registries.map": [f"{host} {preset}" for host, preset in sorted(registries.preset_by_host().items())],
        "registry-rules.map": [rule.line for rule in requests.registry_rules()],
        "bucket-rules.map": [requests.bucket_rule(None, preset).line for preset in registries.with_buckets()],
        "service-rules.map": [rule.line for rule in relays.service_rules()],
        "inspector.json": [json.dumps(_inspector_settings(relays), sort_keys=True)],
    }
    files = {name: "".join(f"{line}\n" for line in entries) for name, entries in lines.items()}
    values = _template_values(relays, proxy) | {"forges": forges}
    for path in sorted(filter(lambda path: path.is_file(), _TEMPLATE_DIRECTORY.iterdir())):
        is_template = path.suffix == ".j2"
        files[path.name.removesuffix(".j2")] = templates.render(path, **values) if is_template else path.read_text()
    return files


def _template_values(relays: Relays, proxy: ProxyOptions) -> dict[str, object]:
    http_services = {name: service for name, service in (relays.services or {}).items() if service.kind == "http"}
    return {
        "slots": slots.first_slots(relays.slots),
        "service": slots.SERVICE,
        "web": slots.WEB,
        "forge_addresses": slots.FORGE_ADDRESSES,
        "outer": OUTER_GROUP,
        "links": slots.LINKS,
        "workstations": relays.workstations,
        "holes": sorted((each.slot, *names.split_hole(hole)) for each in relays.guests.values() for hole in each.holes),
        "proxy": proxy,
        "nameservers": [proxy.nameserver] if proxy.nameserver else [f"{address}:53" for address in relays.dns],
        "name_pattern": names.NAME_PATTERN,
        "providers": list(PROVIDERS.values()),
        "key_grant": key_grant,
        "github_api": GITHUB_API,
        "stores": _stores(),
        "api_port": slots.API_PORT,
        "forge_port": 2222,
        "hole_port": 2223,
        "limits": Limits(len(relays.guests)),
        "placeholder": requests.PLACEHOLDER,
        "or_any": requests.OR_ANY,
        "override_pattern": requests.OVERRIDE,
        "sent_path_pattern": requests.SENT_PATH,
        "decoded_path_pattern": requests.DECODED_PATH,
        "known_headers": requests.KNOWN_HEADERS,
        "secret_headers": [(requests.rule_name(name), *each.secret_header) for name, each in http_services.items()],
    }


def _stores() -> list[str]:
    return sorted(set(map(registries.store_of, registries.with_buckets())))


def _inspector_settings(relays: Relays) -> dict[str, object]:
    github = {
        guest: [
            {"secret": each.secret, "repos": each.repos} for each in relays.services_of(guest).values() if each.repos
        ]
        for guest in relays.guests
    }
    return {
        "providers": {
            path: {"name": each.name, "host": each.host, "secret": each.secret}
            for each in PROVIDERS.values()
            for path in each.paths
        },
        "budgets": {guest: granted.budget for guest, granted in relays.guests.items() if granted.budget},
        "github": {guest: services for guest, services in github.items() if services},
    }


def _plan_grants(stack: Stack, name: str) -> Grants:
    guest = stack.guests[name]
    assert guest.slot
    allowed = {"allowlist": names.expand(guest.allow), "internet": (EVERY_NAME,), "none": ()}[guest.egress]
    return Grants(
        slot=guest.slot,
        names=allowed,
        holes=guest.holes,
        api_key=tuple(provider.name for provider in stack.keys_of(name)),
        budget=guest.budget,
        upload=guest.upload or None,
        services=guest.services or None,
    )

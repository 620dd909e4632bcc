"""Planning what the gateway relays for each guest, and rendering the configuration files of its daemons."""

from ipaddress import IPv4Address

from pydantic import BaseModel

from agentvm import data, templates
from agentvm.policy.ranges import Ranges, local_ranges, merge_ranges, subtract_ranges
from agentvm.spec import Guest, Stack, names, slots

API_HOST = "api.anthropic.com"
EVERY_NAME = "*"
# The gateway's firewall tells NICs apart by Linux interface group: this for the outer NIC, the slot number for others.
OUTER_GROUP = 100

_TEMPLATE_DIRECTORY = data.CLOUD_INIT / "gateway" / "policy"


class Grants(BaseModel, frozen=True):
    """What the gateway allows one guest to reach."""

    slot: int
    names: tuple[str, ...]
    holes: tuple[str, ...]
    api_key: bool


class Relays(BaseModel, frozen=True):
    """The settings from which all of the gateway's configuration files are rendered."""

    guests: dict[str, Grants]
    slots: int
    workstations: Ranges
    dns: tuple[IPv4Address, ...]
    local: Ranges
    forge_names: tuple[str, ...]
    forges: Ranges


def plan_relays(stack: Stack, forges: Ranges) -> Relays:
    network, local = stack.network, local_ranges(stack)
    return Relays(
        guests={name: _plan_grants(guest) for name, guest in stack.guests.items()},
        slots=network.slots,
        workstations=merge_ranges(network.workstations),
        dns=network.dns,
        local=local,
        forge_names=network.forges,
        forges=subtract_ranges(forges, local),
    )


def proxy_lists(relays: Relays) -> dict[str, list[str]]:
    """Return the lines of each .acl file of the gateway's proxy. HOST@GUEST allows GUEST a host, which has no @."""
    exact, endings, grants = [], [], []
    for guest, granted in relays.guests.items():
        exact += [f"{name}@{guest}" for name in (*granted.names, *granted.holes) if not name.startswith("*")]
        endings += [f"{name[1:]}@{guest}" for name in granted.names if name.startswith("*")]
        grants += [f"api-key@{guest}"] if granted.api_key else []
    named = {"exact": exact, "endings": endings, "grants": grants, "local": relays.local, "forges": relays.forges}
    return {f"{name}.acl": sorted(map(str, entries)) for name, entries in named.items()}


def gateway_files(relays: Relays) -> dict[str, str]:
    """Return the contents of every file in /etc/agentvm/gateway, except the one with the API key."""
    forges = {name: slots.FORGE_ADDRESSES[index] for index, name in enumerate(relays.forge_names, 1)}
    values = {
        "slots": slots.first_slots(relays.slots),
        "service": slots.SERVICE,
        "services": slots.SERVICES,
        "links": slots.LINKS,
        "outer": OUTER_GROUP,
        "workstations": relays.workstations,
        "dns": relays.dns,
        "forges": forges,
        "name_pattern": names.NAME_PATTERN,
        "api_host": API_HOST,
        "api_port": slots.API_PORT,
        "forge_port": 2222,
        "hole_port": 2223,
        # These limits fit the gateway's memory, and leave room for other guests when one guest reaches its limit.
        "connections": 3000,
        "connections_per_guest": 1000,
        "calls_per_guest": 64,
    }
    lines = proxy_lists(relays) | {
        "guests.map": [f"{slots.Slot(granted.slot).guest} {name}" for name, granted in sorted(relays.guests.items())],
        "forges.map": [f"{address} {name}" for name, address in forges.items()],
    }
    files = {name: "".join(f"{line}\n" for line in entries) for name, entries in lines.items()}
    for path in sorted(filter(lambda path: path.is_file(), _TEMPLATE_DIRECTORY.iterdir())):
        is_template = path.suffix == ".j2"
        files[path.name.removesuffix(".j2")] = templates.render(path, **values) if is_template else path.read_text()
    return files


def _plan_grants(guest: Guest) -> Grants:
    assert guest.slot
    allowed = {"allowlist": names.expand(guest.allow), "internet": (EVERY_NAME,), "none": ()}[guest.egress]
    return Grants(slot=guest.slot, names=allowed, holes=guest.holes, api_key=guest.api_key)

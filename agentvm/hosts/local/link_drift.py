"""Detection and repair of changes to the links, routes and routing rules that links.py sets up for a machine.

Veth links to other namespaces are ignored: `verify` uses them for its test servers, and the firewall filters them.
"""

import re
from collections.abc import Iterator
from typing import Any

from agentvm.hosts.local import links
from agentvm.hosts.local.links import LOCAL_TABLE_PRIORITY, TOWARDS_GATEWAY, TOWARDS_GUEST
from agentvm.hosts.local.netns import Netns
from agentvm.policy.nftables import TAP_PREFIX, UPLINK, tap_name
from agentvm.spec import Machine
from agentvm.spec.slots import MAX_SLOTS, Slot, first_slots

_OUR_LINK = re.compile(rf"{TAP_PREFIX}[0-9a-f]{{8}}|slot\d+|{UPLINK}")
_BASE_RULES = (f"{LOCAL_TABLE_PRIORITY}: lookup local", "32766: lookup main", "32767: lookup default")
# `_significant_fields` skips these keys of `ip -json`: each is either printed separately or set by the kernel.
_IGNORED_KEYS = ("priority", "table", "flags", "scope", "protocol", "metric", "iif_detached")

Entry = dict[str, Any]


def is_plugged(netns: Netns, machine: Machine) -> bool:
    return links.nics(machine).keys() <= {link["ifname"] for link in netns.ip_json("link")}


def faults(netns: Netns, machine: Machine) -> list[str]:
    state = _RoutingState(netns)
    missing = [f"missing {what}" for what in _required_entries(machine) if what not in state.present]
    return [f"unexpected {what}" for what, _ in state.unexpected()] + missing


def repair(netns: Netns, machine: Machine) -> None:
    """Delete unexpected links, rules and routes, and add missing routing. The machine can keep running meanwhile."""
    if commands := [command for _, command in _RoutingState(netns).unexpected()]:
        # Ignore errors: another machine's repair may delete the same entries first. `faults` reports any that remain.
        netns.run("ip", "-force", "-batch", "-", stdin="\n".join(commands) + "\n", check=False)
    if is_plugged(netns, machine):
        netns.ip(*(f"link set {tap} up" for tap in links.nics(machine)))
        links.route(netns, machine)


class _RoutingState:
    """A namespace's links, routing rules and routes, each keyed by the text that describes it to the user."""

    def __init__(self, netns: Netns) -> None:
        self._links = netns.ip_json("-details", "link")
        self._rules = {_describe_rule(rule): rule for rule in netns.ip_json("rule")}
        routes = netns.ip_json("-4", "route", "show", "table", "all")
        tables = {str(base + slot.number) for base in (TOWARDS_GATEWAY, TOWARDS_GUEST) for slot in _SLOTS}
        self._routes = {_describe_route(route): route for route in routes if str(route.get("table")) in tables}
        self.present = {*self._rules, *self._routes, *(f"link `{link['ifname']}`" for link in self._links)}
        # Check the main table too: when a link goes down, the kernel deletes its route there and never restores it.
        main = [route for route in routes if route.get("table", "main") == "main"]
        self.present |= {_describe_host_route(route["dst"], route.get("dev")) for route in main}

    def unexpected(self) -> Iterator[tuple[str, str]]:
        """Yield a description of each entry that agentvm did not make, and the `ip` command that deletes it."""
        for link in self._links:
            name, kind = link["ifname"], link.get("linkinfo", {}).get("info_kind")
            if _OUR_LINK.fullmatch(name):
                if master := link.get("master"):
                    yield (f"link `{master}`, which {name} is a port of", f"link delete dev {master}")
            elif kind == "tun" or (kind != "veth" and _OUR_LINK.fullmatch(link.get("link") or "")):
                yield (f"link `{name}`", f"link delete dev {name}")
        for what, rule in self._rules.items():
            if what not in _ALLOWED_ENTRIES:
                yield (what, f"rule delete {_format_fields(rule, 'priority', 'iif', 'table')}")
        for what, route in self._routes.items():
            if what not in _ALLOWED_ENTRIES:
                target = f"{route.get('type', '')} {route['dst']} {_format_fields(route, 'dev')}"
                yield (what, f"route delete {target} metric {route.get('metric', 0)} table {route['table']}")


def _required_entries(machine: Machine) -> list[str]:
    needed = [f"link `{tap}`" for tap in links.nics(machine)]
    needed += _guest_entries(Slot(machine.slot), tap_name(machine)) if machine.slot else []
    needed.append(_describe_host_route(str(machine.address), tap_name(machine)))
    return needed + [what for slot in first_slots(machine.slots) for what in _gateway_entries(slot)]


def _describe_host_route(address: str, tap: str | None) -> str:
    return f"route to {address} by {tap}"


def _guest_entries(slot: Slot, tap: str) -> list[str]:
    route = {"dst": str(slot.guest), "dev": tap, "table": TOWARDS_GUEST + slot.number}
    return [*_isolation_entries(tap, TOWARDS_GATEWAY + slot.number), _describe_route(route)]


def _gateway_entries(slot: Slot) -> list[str]:
    tap = links.gateway_tap(slot)
    route = {"dst": "default", "gateway": str(slot.gateway), "dev": tap, "table": TOWARDS_GATEWAY + slot.number}
    return [*_isolation_entries(tap, TOWARDS_GUEST + slot.number), _describe_route(route)]


def _isolation_entries(tap: str, table: int) -> list[str]:
    """Describe the rule that sends a tap's traffic to its own routing table, and that table's blackhole route."""
    rule = {"priority": table, "src": "all", "iif": tap, "table": table}
    return [_describe_rule(rule), _describe_route({"type": "blackhole", "dst": "default", "table": table})]


def _describe_rule(rule: Entry) -> str:
    match = _significant_fields({key: value for key, value in rule.items() if (key, value) != ("src", "all")})
    words = [f"{rule['priority']}:", *match, f"lookup {rule.get('table')}"]
    return f"routing rule `{' '.join(words)}`"


def _describe_route(route: Entry) -> str:
    return f"route `{' '.join(_significant_fields(route))}` in table {route['table']}"


def _significant_fields(entry: Entry) -> list[str]:
    return [f"{key} {value}" for key, value in sorted(entry.items()) if key not in _IGNORED_KEYS]


def _format_fields(entry: Entry, *keys: str) -> str:
    return " ".join(f"{key} {entry[key]}" for key in keys if key in entry)


_SLOTS = first_slots(MAX_SLOTS)
# A machine's routing rules stay after it stops, so no rule for any of the gateway's links counts as drift.
_ALLOWED_ENTRIES = {
    *(f"routing rule `{rule}`" for rule in _BASE_RULES),
    *(what for slot in _SLOTS for what in _guest_entries(slot, TAP_PREFIX + slot.guest.packed.hex())),
    *(what for slot in _SLOTS for what in _gateway_entries(slot)),
}

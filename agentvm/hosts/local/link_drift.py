"""Whether a running machine's links and routes are still those that `links` made, and the way back to them.

Cables to other namespaces are passed over: `verify` runs them to its decoys, and the firewall stands between them
and every guest.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from agentvm.hosts.local import links
from agentvm.hosts.local.links import OWN_ADDRESSES, TOWARDS_GATEWAY, TOWARDS_GUEST
from agentvm.hosts.local.netns import Netns
from agentvm.policy.nftables import TAP_PREFIX, UPLINK, tap_name
from agentvm.spec import Machine
from agentvm.spec.slots import MAX_SLOTS, Slot, first_slots

_OUR_LINK = re.compile(rf"{TAP_PREFIX}[0-9a-f]{{8}}|slot\d+|{UPLINK}")
_BASE_RULES = (f"{OWN_ADDRESSES}: lookup local", "32766: lookup main", "32767: lookup default")
# The kernel adds these by itself, whatever the route or the rule.
_INCIDENTAL = ("priority", "table", "flags", "scope", "protocol", "metric", "iif_detached")

Entry = dict[str, Any]


class _Stray(NamedTuple):
    what: str
    removal: str


def is_plugged(netns: Netns, machine: Machine) -> bool:
    return links.nics(machine).keys() <= {link["ifname"] for link in _listing(netns, "link")}


def faults(netns: Netns, machine: Machine) -> list[str]:
    wiring = _Wiring(netns)
    missing = [what for what in _needed(machine) if what not in wiring.present]
    return [*(f"unexpected {stray.what}" for stray in wiring.strays()), *(f"missing {what}" for what in missing)]


def mend(netns: Netns, machine: Machine) -> None:
    """With the machine running, if it is: nothing that is right is taken away meanwhile."""
    if removals := [stray.removal for stray in _Wiring(netns).strays()]:
        # Another machine's step may be removing the same. What is left shows when the firewall is confirmed.
        netns.run("ip", "-force", "-batch", "-", stdin="\n".join(removals) + "\n", check=False)
    if is_plugged(netns, machine):
        netns.ip(*(f"link set {tap} up" for tap in links.nics(machine)))
        links.route(netns, machine)


class _Wiring:
    def __init__(self, netns: Netns) -> None:
        self._links = _listing(netns, "-details", "link")
        self._rules = {_rule(rule): rule for rule in _listing(netns, "rule")}
        routes = _listing(netns, "-4", "route", "show", "table", "all")
        tables = {str(base + slot.number) for base in (TOWARDS_GATEWAY, TOWARDS_GUEST) for slot in _SLOTS}
        self._routes = {_route(route): route for route in routes if str(route.get("table")) in tables}
        self.present = {*self._rules, *self._routes, *(f"link `{link['ifname']}`" for link in self._links)}
        # It goes when its link is set down, and does not come back with it.
        self.present |= {
            _way_in(route["dst"], route.get("dev")) for route in routes if route.get("table", "main") == "main"
        }

    def strays(self) -> Iterator[_Stray]:
        for link in self._links:
            name, kind = link["ifname"], link.get("linkinfo", {}).get("info_kind")
            if _OUR_LINK.fullmatch(name):
                if master := link.get("master"):
                    yield _Stray(f"link `{master}`, which {name} is a port of", f"link delete dev {master}")
            elif kind == "tun" or (kind != "veth" and _OUR_LINK.fullmatch(link.get("link") or "")):
                yield _Stray(f"link `{name}`", f"link delete dev {name}")
        for what, rule in self._rules.items():
            if what not in _POSSIBLE:
                yield _Stray(what, f"rule delete {_selectors(rule, 'priority', 'iif', 'table')}")
        for what, route in self._routes.items():
            if what not in _POSSIBLE:
                place = (
                    f"{route['dst']} {_selectors(route, 'dev')} metric {route.get('metric', 0)} table {route['table']}"
                )
                yield _Stray(what, f"route delete {route.get('type', '')} {place}")


def _needed(machine: Machine) -> list[str]:
    needed = [f"link `{tap}`" for tap in links.nics(machine)]
    needed += _guest_end(Slot(machine.slot), tap_name(machine)) if machine.slot else []
    needed.append(_way_in(str(machine.address), tap_name(machine)))
    return needed + [what for slot in first_slots(machine.slots) for what in _gateway_end(slot)]


def _way_in(address: str, tap: str | None) -> str:
    return f"route to {address} by {tap}"


def _guest_end(slot: Slot, tap: str) -> list[str]:
    route = {"dst": str(slot.guest), "dev": tap, "table": TOWARDS_GUEST + slot.number}
    return [*_confinement(tap, TOWARDS_GATEWAY + slot.number), _route(route)]


def _gateway_end(slot: Slot) -> list[str]:
    tap = links.gateway_tap(slot)
    route = {"dst": "default", "gateway": str(slot.gateway), "dev": tap, "table": TOWARDS_GATEWAY + slot.number}
    return [*_confinement(tap, TOWARDS_GUEST + slot.number), _route(route)]


def _confinement(tap: str, table: int) -> list[str]:
    rule = {"priority": table, "src": "all", "iif": tap, "table": table}
    return [_rule(rule), _route({"type": "blackhole", "dst": "default", "table": table})]


def _rule(rule: Entry) -> str:
    match = _words({key: value for key, value in rule.items() if (key, value) != ("src", "all")})
    words = [f"{rule['priority']}:", *match, f"lookup {rule.get('table')}"]
    return f"routing rule `{' '.join(words)}`"


def _route(route: Entry) -> str:
    return f"route `{' '.join(_words(route))}` in table {route['table']}"


def _words(entry: Entry) -> list[str]:
    return [f"{key} {value}" for key, value in sorted(entry.items()) if key not in _INCIDENTAL]


def _selectors(entry: Entry, *keys: str) -> str:
    return " ".join(f"{key} {entry[key]}" for key in keys if key in entry)


def _listing(netns: Netns, *what: str) -> list[Entry]:
    return list(json.loads(netns.run("ip", "-json", *what)))


_SLOTS = first_slots(MAX_SLOTS)
# A slot's rules stay when its machines stop, so any slot's may be there.
_POSSIBLE = {
    *(f"routing rule `{rule}`" for rule in _BASE_RULES),
    *(what for slot in _SLOTS for what in _guest_end(slot, TAP_PREFIX + slot.guest.packed.hex()) + _gateway_end(slot)),
}

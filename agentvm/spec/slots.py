"""The addresses behind the gateway, and the assignment of guests to slots (numbered links to the gateway).

The links and the gateway's own services are in 198.18.0.0/15, which is reserved for benchmarks, so real networks do not
use it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from agentvm.errors import InputError

MAX_SLOTS = 30  # The gateway needs a NIC for each slot, and Proxmox allows a VM 32 NICs.

SERVICES = IPv4Network("198.18.0.0/16")  # Every address in this range belongs to the gateway.
SERVICE = SERVICES[1]  # The resolver and the API relay.
# Guests resolve host names into this range, all of which the gateway takes for itself. Fetch tools refuse a name whose
# address is in any of IANA's special ranges. This is not one, but AMPRNet's subnet for tests, which is not routed.
ANSWERS = IPv4Network("44.128.0.0/16")
WEB = ANSWERS[1]  # The answer for every name but a git host's, which is one of FORGE_ADDRESSES.
FORGE_ADDRESSES = IPv4Network("44.128.1.0/24")
LINKS = IPv4Network("198.19.0.0/16")
RESERVED = (SERVICES, ANSWERS, LINKS)
API_PORT = 8080
RELAY = f"http://{SERVICE}:{API_PORT}"


@dataclass(frozen=True)
class Slot:
    """One guest's link to the gateway."""

    number: int

    @property
    def subnet(self) -> IPv4Network:
        return IPv4Network((LINKS[256 * self.number], 30))

    @property
    def gateway(self) -> IPv4Address:
        return self.subnet[1]

    @property
    def guest(self) -> IPv4Address:
        return self.subnet[2]

    @property
    def vlan(self) -> int:
        return 100 + self.number  # The offset avoids VLAN 1, which the bridge itself uses.

    @property
    def mosh(self) -> tuple[int, int]:
        """The first and last UDP port that the gateway forwards to this slot's guest, for Mosh."""
        first = 60000 + 30 * (self.number - 1)
        return first, first + 29


def first_slots(count: int) -> list[Slot]:
    return [Slot(number) for number in range(1, count + 1)]


def assign(requested: Mapping[str, int | None], held: Mapping[str, int], count: int) -> dict[str, int]:
    """Give each guest the slot (gateway link number) that it requests or already holds, or else the first free one.

    A guest removed from the stack keeps its slot until its VM is deleted, because two guests must never share a link.
    """
    slots = {name: number or held.get(name) for name, number in requested.items()}
    holders = {number: name for name, number in held.items()}
    for name, number in slots.items():
        if number and number > count:
            raise InputError(f"network.slots: is {count}, and {name} is in slot {number}", f"write {number} or more")
        if number and holders.setdefault(number, name) != name:
            raise InputError(f"guests.{name}.slot: {number} is held by {holders[number]}", "leave the key out")
    free = (number for number in range(1, count + 1) if number not in holders)
    assigned = {name: number or next(free, 0) for name, number in slots.items()}
    if not all(assigned.values()):
        fix = f"raise it, to {MAX_SLOTS} at most, which restarts the gateway"
        if leaving := sorted(held.keys() - requested.keys()):
            fix += f"; or first run `agentvm up` without the new guest, to remove {', '.join(leaving)}"
        raise InputError(f"network.slots: all {count} are taken", fix)
    return assigned

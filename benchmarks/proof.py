"""Time the proof that firewall rules allow only the intended traffic: `python benchmarks/proof.py`."""

import timeit
from collections.abc import Callable, Sequence
from ipaddress import IPv4Network

from agentvm.policy import OPTIONS, fw, rendering
from agentvm.policy.proof import ExpectedTraffic, Service, breaches, prove
from agentvm.policy.ranges import ALWAYS_LOCAL, public_ranges
from agentvm.spec import parse_stack

GUESTS = 30
RULES = (
    "IN ACCEPT -source 192.168.1.50 -p tcp -dport 22",
    "IN ACCEPT -source 192.168.1.50 -p udp -dport 60000:61000",
    "OUT ACCEPT -dest 203.0.113.53 -p udp -dport 53",
    "OUT ACCEPT -dest 203.0.113.53 -p tcp -dport 53",
    "OUT ACCEPT -dest +guest/public -p tcp -dport 443",
    "OUT ACCEPT -dest +guest/forges -p tcp -dport 22",
    "OUT REJECT",
)
ADMITTED = (Service(["192.168.1.50"], "tcp", "22"), Service(["192.168.1.50"], "udp", "60000:61000"))


def forge_ranges(count: int) -> tuple[IPv4Network, ...]:
    """Return that many networks, with gaps between them so that no two are merged."""
    return tuple(IPv4Network(((20 << 24) + 512 * index, 24)) for index in range(count))


def ipset_seconds(entries: int) -> float:
    sets = {"public": public_ranges(ALWAYS_LOCAL), "forges": forge_ranges(entries), "ipfilter-net0": ["192.168.1.100"]}
    text = fw.layout(OPTIONS, {name: map(str, ranges) for name, ranges in sets.items()}, RULES)
    return best_seconds(
        lambda: prove(text, {"net0": ExpectedTraffic(["192.168.1.100"], ALWAYS_LOCAL, admitted=ADMITTED)})
    )


def stack_seconds(topology: str) -> float:
    """Return the time to generate a whole stack's firewall rules and prove them safe, as `preview` and `up` do."""
    network: dict[str, object] = {"topology": topology, "subnet": "192.168.1.0/24", "router": "192.168.1.1"}
    network |= {"workstations": "192.168.1.50"}
    guests = {f"guest{n}": {"id": 300 + n, "address": f"192.168.1.{100 + n}"} for n in range(GUESTS)}
    if topology == "isolated":
        network |= {"slots": GUESTS, "gateway_id": 200, "gateway_address": "192.168.1.200"}
        guests = {f"guest{n}": {"id": 300 + n, "holes": f"192.168.1.30:{8000 + n}"} for n in range(GUESTS)}
    host = {"endpoint": "https://192.168.1.10:8006", "node": "pve"}
    stack = parse_stack({"host": host, "network": network, "template": {"address": "192.168.1.201"}, "guests": guests})
    forges = forge_ranges(60)
    return best_seconds(lambda: breaches(stack, rendering.render(stack, forges)))


def holes_seconds(count: int) -> float:
    """Return the same time for that many guests with 180 holes each, of which no two are alike."""
    holes = [[f"10.0.{guest}.{host}:{1000 + host}" for host in range(1, 181)] for guest in range(count)]
    guests = {f"guest{guest}": {"holes": own} for guest, own in enumerate(holes)}
    stack = parse_stack({"network": {"slots": GUESTS}, "guests": guests})
    return best_seconds(lambda: breaches(stack, rendering.render(stack, ())))


def best_seconds(violations: Callable[[], Sequence[object]]) -> float:
    assert not violations()
    return min(timeit.repeat(violations, number=1, repeat=5))


if __name__ == "__main__":
    for topology in ("isolated", "lan"):
        print(f"{f'{GUESTS} guests, {topology}':26} {stack_seconds(topology) * 1000:5.0f} ms")
    for count in (3, 10, GUESTS):
        print(f"{f'{count} guests, 180 holes each':26} {holes_seconds(count) * 1000:5.0f} ms")
    for entries in (1_000, 10_000):
        print(f"{f'an IPSET of {entries:,}':26} {ipset_seconds(entries) * 1000:5.0f} ms")

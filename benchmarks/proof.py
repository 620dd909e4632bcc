"""Time the proof, from .fw text to verdict: `python benchmarks/proof.py`."""

import timeit
from ipaddress import IPv4Network

from agentvm.policy import OPTIONS, fw
from agentvm.policy.proof import Claim, Service, prove
from agentvm.policy.ranges import ALWAYS_LOCAL, public_ranges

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


def seconds(guests: int, forges: int) -> float:
    # With gaps, so that no two entries merge.
    entries = [str(IPv4Network(((20 << 24) + 512 * index, 24))) for index in range(forges)]
    sets = {"public": list(map(str, public_ranges(ALWAYS_LOCAL))), "forges": entries}
    addresses = [f"192.168.1.{100 + index}" for index in range(guests)]
    texts = {address: fw.layout(OPTIONS, sets | {"ipfilter-net0": [address]}, RULES) for address in addresses}

    def run() -> None:
        for address, text in texts.items():
            assert not prove(text, {"net0": Claim([address], ALWAYS_LOCAL, admitted=ADMITTED)})

    return min(timeit.repeat(run, number=1, repeat=5))


if __name__ == "__main__":
    for guests, forges in ((30, 20), (1, 1_000), (1, 10_000)):
        print(f"guests: {guests:2}  forge entries: {forges:6,}  {seconds(guests, forges) * 1000:6.0f} ms")

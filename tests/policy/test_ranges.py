from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.policy.ranges import ALWAYS_LOCAL, local_ranges, merge_ranges, public_ranges
from tests.support.stacks import lan

RANGES = st.builds(
    lambda number, prefix: IPv4Network((number, prefix), strict=False),
    st.integers(2**24, 2**32 - 1),
    st.integers(8, 32),
)


def is_public(stack, address):
    return any(IPv4Address(address) in network for network in public_ranges(local_ranges(stack)))


@given(st.lists(RANGES, max_size=4))
def test_every_address_is_either_public_or_local(own):
    local = local_ranges(lan({"network.local": [str(network) for network in own]}))
    public = public_ranges(local)
    assert not any(network.overlaps(mine) for network in public for mine in (*ALWAYS_LOCAL, *own))
    both = sorted([*public, *local])
    assert all(one[-1] < two[0] for one, two in pairwise(both))
    assert sum(network.num_addresses for network in both) == 2**32


@pytest.mark.parametrize(
    "changes",
    [
        {"host.endpoint": "203.0.113.9"},
        {"network.workstations": "203.0.113.9"},
        {"network.local": "203.0.113.8/29"},
        {
            "network.subnet": "203.0.113.0/28",
            "network.router": "203.0.113.1",
            "template.address": "203.0.113.2",
            "guests.agent.address": "203.0.113.3",
        },
    ],
)
def test_the_owners_public_addresses_count_as_local(changes):
    assert is_public(lan(), "203.0.113.9")
    assert not is_public(lan(changes), "203.0.113.9")
    assert is_public(lan(changes), "203.0.113.16")


def test_merging_leaves_no_network_twice():
    ranges = map(IPv4Network, ["192.0.2.0/25", "192.0.2.128/25", "192.0.2.7", "192.0.2.7"])
    assert merge_ranges(ranges) == (IPv4Network("192.0.2.0/24"),)

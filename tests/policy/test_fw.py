from ipaddress import IPv4Network

import pytest
from netaddr import IPSet

from agentvm.policy import fw, guest_rules
from tests.support.stacks import lan

# Rule sets that were checked with the Proxmox compiler.
INTERNET = """\
[OPTIONS]
enable: 1
policy_in: DROP
policy_out: DROP
dhcp: 0
ndp: 0
radv: 0
macfilter: 1
ipfilter: 1
layer2_protocols: ARP

[IPSET ipfilter-net0]
192.168.1.210

[IPSET public]
0.0.0.0/1
128.0.0.0/1
!0.0.0.0/8
!10.0.0.0/8
!100.64.0.0/10
!127.0.0.0/8
!169.254.0.0/16
!172.16.0.0/12
!192.0.0.0/24
!192.168.0.0/16
!198.18.0.0/15
!224.0.0.0/3

[IPSET dns]
203.0.113.53

[IPSET forges]
198.51.100.0/24

[RULES]
IN ACCEPT -source 192.168.1.50 -p tcp -dport 22
IN ACCEPT -source 192.168.1.50 -p udp -dport 60000:61000
OUT ACCEPT -dest +guest/dns -p udp -dport 53
OUT ACCEPT -dest +guest/dns -p tcp -dport 53
OUT ACCEPT -dest +guest/public -p tcp -dport 443
OUT ACCEPT -dest +guest/forges -p tcp -dport 22
OUT REJECT
"""
OFFLINE = """\
[OPTIONS]
enable: 1
policy_in: DROP
policy_out: DROP
dhcp: 0
ndp: 0
radv: 0
macfilter: 1
ipfilter: 1
layer2_protocols: ARP

[IPSET ipfilter-net0]
192.168.1.210

[RULES]
IN ACCEPT -source 192.168.1.50 -p tcp -dport 22
IN ACCEPT -source 192.168.1.50 -p udp -dport 60000:61000
OUT REJECT
"""


def render_guest(changes):
    stack = lan({"network.dns": "203.0.113.53"} | changes)
    return fw.render(guest_rules(stack, "agent", (IPv4Network("198.51.100.0/24"),)))


def normalized(text):
    """Return the options and rules as lines without comments, and each IPSET as its addresses."""
    sections = {}
    for block in text.split("\n\n"):
        title, *lines = [line.partition(" #")[0] for line in block.splitlines()]
        if title.startswith("[IPSET"):
            excluded = IPSet(line[1:] for line in lines if line.startswith("!"))
            sections[title] = IPSet(line for line in lines if not line.startswith("!")) - excluded
        else:
            sections[title] = lines
    return sections


@pytest.mark.parametrize(("egress", "checked"), [("internet", INTERNET), ("none", OFFLINE)], ids=["internet", "none"])
def test_the_rules_allow_the_same_as_the_checked_ones(egress, checked):
    text = render_guest({"guests.agent.egress": egress})
    # The API cannot set layer2_protocols.
    assert normalized(text) == normalized(checked.replace("layer2_protocols: ARP\n", ""))
    assert "!" not in text


def test_a_change_shows_as_its_lines():
    assert fw.differences(render_guest({}), render_guest({})) == []
    assert fw.differences(render_guest({}), render_guest({"network.dns": "203.0.113.54"})) == [
        "missing `203.0.113.53`",
        "unexpected `203.0.113.54`",
    ]


def test_the_order_of_rules_is_a_difference():
    [difference] = fw.differences("OUT REJECT\nOUT ACCEPT\n", "OUT ACCEPT\nOUT REJECT\n")
    assert difference.startswith("misplaced")

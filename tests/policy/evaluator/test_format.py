"""Rule syntax that the recorded verdicts in vectors/ do not cover."""

import pytest

from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, compile_firewall, evaluate, read_packet

DEFAULT_DENY = "[OPTIONS]\nenable: 1\npolicy_out: DROP\n[RULES]\n"
PACKET = {"direction": "out", "src": "192.168.1.210", "dst": "10.1.0.0", "proto": "tcp", "dport": 22}
IPV6 = {"src": "fd00::210", "dst": "fd00::1"}


def verdict(rules, cluster="", nic="net0", **fields):
    nics = dict.fromkeys(("net0", "net2", "net10"), FILTERED_NIC)
    firewall = compile_firewall(ENABLED_CLUSTER + cluster, DEFAULT_DENY + rules, nics)
    return evaluate(firewall.nics[nic], read_packet(PACKET | fields)).verdict


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ("out ACCEPT --dest 10/8 --proto 6 --dport ssh", {}, "ACCEPT"),
        ("OUT ACCEPT -dest 10.1", {}, "ACCEPT"),
        ("OUT ACCEPT -dest 10.9.9.9/255.0.0.0", {}, "ACCEPT"),
        ("OUT ACCEPT -dest 010.1.0.0", {}, "unknown"),
        ("OUT ACCEPT -dest 0", {}, "ACCEPT"),
        ("OUT ACCEPT -dest 10.1.0.0 -dest 10.2.0.0", {}, "DROP"),
        ("OUT ACCEPT -dest 10.0.0.0-10.2.0.0,11.0.0.0", {}, "DROP"),
        ("OUT ACCEPT -p TCP", {}, "DROP"),
        ("OUT ACCEPT -p tcp -dport 22,", {}, "DROP"),
        ("OUT ACCEPT -p tcp -dport 22,5:5", {}, "unknown"),
        ("OUT ACCEPT -p tcp -dport " + "9" * 5000, {}, "DROP"),
        ("OUT ACCEPT -p tcp -dport \u0662\u0662", {}, "DROP"),
        ("OUT ssh(ACCEPT)\r", {}, "ACCEPT"),
        ("OUT SSH(ACCEPT) -p tcp -dport 22:23", {}, "DROP"),
        ("OUT Ping(ACCEPT)", IPV6 | {"proto": "icmpv6", "icmp_type": "echo-request"}, "ACCEPT"),
        ("OUT DHCPv6(ACCEPT)", {"proto": "udp", "sport": 546, "dport": 546}, "DROP"),
        ("OUT ACCEPT -p icmp -icmp-type any", {"proto": "icmp", "icmp_type": 13}, "ACCEPT"),
        ("OUT ACCEPT", {"proto": "icmp", "icmp_type": "echo-reply"}, "DROP"),
        ("", IPV6 | {"dport": 43}, "REJECT"),
        ("OUT ACCEPT -i net10", {"nic": "net10"}, "ACCEPT"),
        ("OUT ACCEPT -i net10", {"nic": "net2"}, "DROP"),
        ("OUT ACCEPT\n[IPSET ipfilter-net2]\n10.0.2.1", {"nic": "net2"}, "DROP"),
        ("IN ACCEPT", {"direction": "in", "cluster": "[IPSET blacklist]\n192.168.1.0/24"}, "DROP"),
        ("OUT ACCEPT -dest +management", {"cluster": "[IPSET management]\n10.2.0.0"}, "unknown"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_rule_means_what_it_does_to_proxmox(rules, fields, expected):
    assert verdict(rules, **fields) == expected


def test_a_bad_group_unfilters_its_nic_and_those_that_sort_after_it():
    rules = f"GROUP {'g' * 19} -i net10"
    assert [verdict(rules, nic=nic) for nic in ("net0", "net10", "net2")] == ["DROP", "ACCEPT", "ACCEPT"]


def test_a_bad_group_rule_unfilters_only_its_family():
    rules, cluster = "GROUP web\n[IPSET own]", "[IPSET own]\n[group web]\nIN DROP -source +guest/own -dest 10.0.0.1"
    assert verdict(rules, cluster) == "ACCEPT"
    assert verdict(rules, cluster, **IPV6) == "DROP"

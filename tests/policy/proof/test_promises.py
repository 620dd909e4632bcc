from ipaddress import IPv4Network

import pytest

from agentvm.policy import fw, guest_rules
from agentvm.policy.evaluator import ENABLED_CLUSTER, FILTERED_NIC, compile_firewall
from agentvm.policy.proof import ExpectedTraffic, Service, prove
from agentvm.policy.proof.accepted import accepted_packets
from agentvm.policy.proof.descriptions import describe
from agentvm.policy.ranges import local_ranges
from tests.support.stacks import lan

STACK = lan()
ADDRESS = STACK.guests["agent"].address
TEXT = fw.render(guest_rules(STACK, "agent", (IPv4Network("198.51.100.0/24"),)))
ADMITTED = [Service(["192.168.1.50"], "tcp", "22"), Service(["192.168.1.50"], "udp", "60000:61000")]
EXPECTED = ExpectedTraffic([ADDRESS], local_ranges(STACK), admitted=ADMITTED)
HOLE = "OUT ACCEPT -dest 192.168.1.30 -p tcp -dport 11434"


def with_rule(rule):
    return TEXT.replace("[RULES]\n", f"[RULES]\n{rule}\n")


def test_our_rules_hold():
    assert prove(TEXT, {"net0": EXPECTED}) == []


@pytest.mark.parametrize(
    ("rule", "kind", "example"),
    [
        (HOLE, "local-reach", "192.168.1.30 tcp/11434"),
        ("OUT ACCEPT -dest 172.31.255.255 -p udp -sport 7 -dport 9", "local-reach", "udp/9 from port 7"),
        ("OUT ACCEPT -dest 2001:db8::1 -p gre", "local-reach", "2001:db8::1 gre"),
        ("IN ACCEPT -source 192.168.1.50 -p tcp -dport 22:23", "inbound", "tcp/23"),
        ("IN SSH(ACCEPT) -source 192.168.1.50/31", "inbound", "in 192.168.1.51"),
        ("OUT ACCEPT -dest +sdn/vnet0-all", "unknown", "out"),
        ("OUT ACCEPT -p tcp -dport ntp", "unknown", "out"),
    ],
)
def test_one_rule_too_many_is_named_with_a_packet(rule, kind, example):
    first = prove(with_rule(rule), {"net0": EXPECTED})[0]
    assert first.kind == kind
    assert first.line.text == rule
    assert example in str(first.packet)


@pytest.mark.parametrize("option", ["enable: 1", "dhcp: 0", "ndp: 0", "policy_in: DROP", "macfilter: 1"])
def test_each_option_is_needed(option):
    flipped = option.translate(str.maketrans("01", "10")).replace("DROP", "ACCEPT")
    assert prove(TEXT.replace(option, flipped), {"net0": EXPECTED})


def test_an_exception_covers_its_port_and_no_other():
    expectation = ExpectedTraffic(EXPECTED.own, EXPECTED.local, [Service(["192.168.1.30"], "tcp", "11434")], ADMITTED)
    assert prove(with_rule(HOLE), {"net0": expectation}) == []
    assert [each.packet.dport for each in prove(with_rule(HOLE + ":11435"), {"net0": expectation})] == [11435]


def test_a_second_address_in_the_ipfilter_is_forgery():
    found = prove(TEXT.replace("[IPSET ipfilter-net0]", "[IPSET ipfilter-net0]\n10.0.0.9"), {"net0": EXPECTED})
    assert {(each.kind, str(each.packet.src)) for each in found} == {("forged-source", "10.0.0.9")}


def test_each_nic_is_checked_against_its_own_expectation():
    text = with_rule(HOLE + " -i net30") + "[IPSET ipfilter-net30]\n10.0.30.1\n"
    expectations = {"net0": EXPECTED, "net30": ExpectedTraffic(["10.0.30.1"], EXPECTED.local, admitted=ADMITTED)}
    assert [(each.nic, each.kind) for each in prove(text, expectations)] == [("net30", "local-reach")]


def test_newly_accepted_packets_are_described_in_words():
    nics = (compile_firewall(ENABLED_CLUSTER, text, {"net0": FILTERED_NIC}).nics for text in (TEXT, with_rule(HOLE)))
    before, after = (accepted_packets(each["net0"], "out") for each in nics)
    assert describe(after - before, "out") == ["192.168.1.30 tcp/11434"]
    assert not before - after

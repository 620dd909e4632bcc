from ipaddress import IPv4Network

import pytest

from agentvm.policy import builder_rules, exceptions, guest_rules
from tests.support.stacks import lan, local

FORGES = (IPv4Network("198.51.100.0/24"),)


def accepted(ruleset, direction):
    rules = [rule for rule in ruleset.rules if (rule.direction, rule.action) == (direction, "ACCEPT")]
    return {(rule.source or rule.dest, rule.proto, rule.dport) for rule in rules}


def test_only_workstations_get_in_and_only_by_ssh_and_mosh():
    ruleset = guest_rules(lan({"network.workstations": "192.168.1.50 100.64.0.0/24"}), "agent", FORGES)
    assert accepted(ruleset, "IN") == {
        (source, *service)
        for source in ("192.168.1.50", "100.64.0.0/24")
        for service in (("tcp", "22"), ("udp", "60000:61000"))
    }


def test_the_builder_gets_the_public_web_and_dns():
    ruleset = builder_rules(lan())
    assert ruleset.ipsets["ipfilter-net0"] == (IPv4Network("192.168.1.201"),)
    assert accepted(ruleset, "IN") == {("192.168.1.50", "tcp", "22")}
    assert accepted(ruleset, "OUT") == {
        ("+guest/dns", "udp", "53"),
        ("+guest/dns", "tcp", "53"),
        ("+guest/public", "tcp", "80,443"),
    }


def test_a_forge_list_cannot_open_anything_local():
    stack = lan({"network.local": "198.51.100.0/25"})
    ruleset = guest_rules(stack, "agent", (*FORGES, IPv4Network("192.168.1.0/24")))
    assert ruleset.ipsets["forges"] == (IPv4Network("198.51.100.128/25"),)


@pytest.mark.parametrize("stack", [lan, local])
def test_every_accept_names_ipv4_addresses(stack):
    ruleset = guest_rules(stack(), "agent", ())
    assert accepted(ruleset, "IN")
    assert accepted(ruleset, "OUT")
    assert all(source for source, _, _ in accepted(ruleset, "IN"))
    assert {dest.removeprefix("+guest/") for dest, _, _ in accepted(ruleset, "OUT")} <= set(ruleset.ipsets)


def test_a_local_resolver_is_a_shown_exception():
    router = {"network.dns": "192.168.1.1"}
    assert exceptions(lan(), "agent") == []
    assert exceptions(lan(router), "agent") == ["DNS at the local address 192.168.1.1"]
    assert exceptions(lan(router | {"guests.agent.egress": "none"}), "agent") == []

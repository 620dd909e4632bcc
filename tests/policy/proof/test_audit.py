from ipaddress import IPv4Network

import pytest

from agentvm.policy import builder_rules, fw, guest_rules
from agentvm.policy.evaluator import ENABLED_CLUSTER
from agentvm.policy.proof import audit
from tests.policy.samples import POSTURES, SOUND
from tests.support.stacks import lan, local

COMMON_MISTAKES = """[OPTIONS]
enable: 1
policy_in: DROP
policy_out: DROP
[RULES]
IN ACCEPT -source 192.168.1.50 -p tcp -dport 22
OUT ACCEPT -dest 192.168.1.1 -p udp -dport 53
OUT REJECT -dest 192.168.1.0/24,10.0.0.0/8,172.16.0.0/12
OUT ACCEPT -p tcp -dport 443
"""


@pytest.mark.parametrize("forges", [(), (IPv4Network("198.51.100.0/24"),)])
@pytest.mark.parametrize("stack", [lan(), local(), lan({"network.dns": "192.168.1.1"})])
def test_our_files_are_clean(stack, forges):
    for ruleset in (guest_rules(stack, "agent", forges), builder_rules(stack)):
        report = audit(ENABLED_CLUSTER, fw.render(ruleset))
        assert report.findings == ()
        assert "tagged-frames" in {note.kind for note in report.notes}


@pytest.mark.parametrize("name", ["internet", "offline", "proxy"])
def test_the_reference_files_are_clean(name):
    assert audit(ENABLED_CLUSTER, POSTURES[name]).findings == ()


def test_a_local_proxy_is_a_finding_until_it_is_declared():
    assert [each.kind for each in audit(ENABLED_CLUSTER, POSTURES["allowlist"]).findings] == ["local-reach"]
    assert audit(ENABLED_CLUSTER, POSTURES["allowlist"].replace("3128", "3128 # exception: proxy")).findings == ()


def test_every_leak_of_a_typical_hand_written_file_is_found():
    findings = audit(ENABLED_CLUSTER, COMMON_MISTAKES).findings
    assert {f.kind for f in findings} == {"local-reach", "forged-source", "forged-arp", "dhcp", "ndp", "tagged-frames"}
    assert {f.verdict for f in findings} == {"ACCEPT"}
    ipv4, ipv6 = (f for f in findings if f.kind == "local-reach")
    assert ipv4.line.number == 9
    assert ipv6.line.number == 9
    assert ipv6.packet.family == 6
    assert all(each in ipv4.message for each in ("192.168.0.0/24", "100.64.0.0/10", "169.254.0.0/16"))


@pytest.mark.parametrize(
    ("old", "new", "kind", "phrase"),
    [
        ("\n", "\r\n", "unfiltered", "CRLF"),
        ("\n", "\r", "crlf", "CR alone"),
        ("[OPTIONS]", "\ufeff[OPTIONS]", "unfiltered", "BOM"),
        ("enable: 1", "enable: true", "unfiltered", "`true`"),
        ("enable: 1", "enable: 1 # note", "unfiltered", "trailing comment"),
        ("policy_out: DROP", "policy_out: DROP # note", "trailing-comment", "discard line 4"),
        ("[RULES]", "[RULES] # note", "trailing-comment", "header"),
        ("[RULES]", "[RULES]\nGROUP " + "g" * 19, "unfiltered", "18 characters"),
        ("[RULES]", "[RULES]\nGROUP bad", "unfiltered", "+guest/dns"),
        ("[RULES]", "[RULES]\nGROUP Bad", "skipped-line", "no group"),
        ("[IPSET dns]", "[IPSET dns]\n0.0.0.0/0", "skipped-line", "/0"),
        ("[IPSET dns]", "[IPSET dns]\n10.0.0.0/33", "halts-update", "/33"),
        ("[IPSET dns]", "[IPSET dns]\n10.0.0.0/24\n10.0.0.7/24", "halts-update", "second entry"),
        ("192.168.1.210", "me", "forged-arp", "alias"),
        ("ipfilter-net0", "other", "no-address", "no IPv4"),
        ("+guest/dns", "+dns", "hidden-set", "hides"),
        ("OUT REJECT", "OUT REJECT -dest +dc/dns", "empty-set", "no member"),
        ("-dport 443", "-dport 0", "misread-line", "every value"),
        ("-source 192.168.1.50 ", "", "inbound", "any IPv4 address"),
        ("ARP", "ARP,IPv6", "tagged-frames", "`IPv6`"),
    ],
)
def test_each_way_to_fail_is_named(old, new, kind, phrase):
    cluster = ENABLED_CLUSTER + "[ALIASES]\nme 192.168.1.210\n[IPSET dns]\n[group bad]\nOUT DROP -dest +guest/dns\n"
    findings = audit(cluster, SOUND.replace(old, new)).findings
    assert any(each.kind == kind and phrase in each.message for each in findings), findings


@pytest.mark.parametrize(
    "rule",
    [
        "REJECT -dst 10.1.0.0/16",
        "REJECT -dest 10.1.0.9/16",
        "REJECT -dest  10.1.0.0/16",
        "reject -dest 10.1.0.0/16",
        "REJECT -dest 10.1.0.0/16,fc00::/7",
        "REJECT -dest 10.1.0.0/16 -p tcp -dport " + ",".join(map(str, range(1, 17))),
        "REJECT -dest +late",
    ],
)
def test_a_lost_reject_comes_with_a_packet_that_it_should_have_stopped(rule):
    text = f"[OPTIONS]\nenable: 1\n[RULES]\nOUT {rule}\n[IPSET late]\n10.1.0.0/16\n"
    [lost] = [each for each in audit(ENABLED_CLUSTER, text).findings if each.kind == "skipped-line"]
    assert lost.line.number == 4
    assert lost.verdict == "ACCEPT"
    assert lost.packet.dst in IPv4Network("10.1.0.0/16")


def test_a_firewall_disabled_outside_the_guests_file_is_found():
    assert [(f.kind, f.line.file) for f in audit("", SOUND).findings] == [("unfiltered", "cluster")]
    found = audit(ENABLED_CLUSTER, SOUND, {"net0": "virtio,bridge=vmbr0"}).findings
    assert [(f.kind, f.line.file) for f in found] == [("unfiltered", "net0")]

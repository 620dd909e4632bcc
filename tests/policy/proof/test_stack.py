"""The proof of a whole stack must fail when the plan, a template or a rendered file is broken."""

from dataclasses import replace
from ipaddress import IPv4Network

import pytest

from agentvm.policy import OPTIONS, fw, plan, proof, ranges, rendering
from agentvm.policy.evaluator import ENABLED_CLUSTER
from agentvm.policy.proof.packet_sets import PacketPattern
from agentvm.spec import slots
from tests.policy.samples import ISOLATED
from tests.support import stacks

FORGES = (IPv4Network("198.51.100.0/28"),)
STACKS = {
    "isolated": lambda: stacks.lan(ISOLATED),
    "lan": stacks.lan,
    "lan, shut": lambda: stacks.lan({"guests.agent.egress": "none"}),
    "vlan, with a local resolver": lambda: stacks.lan(
        {"network.topology": "vlan", "network.vlan": 9, "network.dns": "192.168.1.1"}
    ),
    "local": stacks.local,
    "local, isolated": lambda: stacks.local({"network.topology": "isolated"}),
}


def breaches(stack):
    return [str(breach) for breach in proof.breaches(stack, rendering.render(stack, FORGES))]


@pytest.mark.parametrize("name", STACKS)
def test_what_we_render_is_proved_and_audits_clean(name):
    stack = STACKS[name]()
    assert breaches(stack) == []
    firewalls = rendering.render(stack, FORGES).firewalls
    assert {
        name: found for name, text in firewalls.items() if (found := proof.audit(ENABLED_CLUSTER, text).findings)
    } == {}


def test_a_local_range_missing_from_the_plan_is_caught(monkeypatch):
    monkeypatch.setattr(ranges, "ALWAYS_LOCAL", [each for each in ranges.ALWAYS_LOCAL if str(each) != "100.64.0.0/10"])
    found = breaches(stacks.lan(ISOLATED))
    assert [line.partition(":")[0] for line in found] == [
        f"promise 1 fails for {name}" for name in ("gateway", "builder", "gateway")
    ]
    assert found[0].endswith("this gets through: out 192.168.1.202 > 100.64.0.1 tcp/443")
    assert "local.acl lacks 100.64.0.0/10" in found[2]


def test_a_comment_after_an_option_opens_every_machine(monkeypatch):
    monkeypatch.setattr(fw, "OPTIONS", OPTIONS | {"enable": "1 # on"})
    stack = stacks.lan(ISOLATED)
    found = proof.breaches(stack, rendering.render(stack, FORGES))
    assert {(each.machine, each.promise) for each in found} == {
        (n, p) for n in rendering.machines(stack) for p in (1, 2)
    }


def test_a_hole_opened_for_another_guest_is_caught(monkeypatch):
    hole_rules = plan._hole_rules
    monkeypatch.setattr(plan, "_hole_rules", lambda holes: hole_rules(["192.168.1.30:11434"]))
    assert [line.partition(":")[0] for line in breaches(stacks.lan(ISOLATED))] == [
        "promise 1 fails for open",
        "promise 1 fails for shut",
    ]


GO_BUCKET = "storage.googleapis.com/proxy-golang-org-prod/"
EDITS = [
    (
        "agent",
        f"-dest {slots.SERVICE} -p tcp -dport 53,",
        f"-dest {slots.SERVICE} -p tcp -dport 22,53,",
        "198.18.0.1 tcp/22",
    ),
    ("agent", "OUT REJECT", "OUT ACCEPT -dest 9.9.9.9 -p udp -dport 53\nOUT REJECT", "> 9.9.9.9 udp/53"),
    ("agent", "-source 198.19.1.1 -p tcp", "-source 198.19.0.0/16 -p tcp", "promise 2 fails for agent"),
    ("agent", "60000:60029", "60000:60030", "udp/60030"),
    ("shut", "OUT REJECT", f"OUT ACCEPT -dest {slots.SERVICE} -p tcp -dport 443\nOUT REJECT", "fails for shut"),
    ("gateway", "-dest 192.168.1.30", "-dest 192.168.1.0/24", "> 192.168.1.10 tcp/11434"),
    ("builder", "-source 192.168.1.50 ", "", "promise 2 fails for builder"),
    ("local.acl", "203.0.113.128/25\n", "", "resolves to 203.0.113.128, on tcp/443"),
    ("forges.acl", "198.51.100.0/28", "192.168.1.10", "resolves to 192.168.1.10, on tcp/22"),
    ("exact.acl", ":11434@agent", ":11434@open", "open > 192.168.1.30 tcp/11434"),
    ("exact.acl", ":11434@agent", ":22@agent", "agent > 192.168.1.30 tcp/22"),
    ("exact.acl", ".org@agent", ".org@shut", "shut > "),
    ("exact.acl", ".org@agent", ".org@gone", "gone > "),
    ("exact.acl", ".org@agent", ".net@agent", ".net tcp/443"),
    ("endings.acl", ".example.org@agent", "example.org@agent", "agent > unlistedexample.org"),
    ("endings.acl", "@open", "@agent", "agent > unlisted.example"),
    ("endings.acl", "@open", "open", "endings.acl has `open`"),
    ("grants.acl", "@agent", "@open", "promise 5"),
    ("grants.acl", "anthropic-", "openai-", "promise 5"),
    ("guests.map", "198.19.3.2 shut", "198.19.3.2 open", "takes 198.19.3.2 for open"),
    (
        "filter.nft",
        "iifgroup 3 ip saddr 198.19.3.2",
        "iifgroup 3 ip saddr 198.19.2.2",
        "lets slot 3 send as 198.19.2.2",
    ),
    ("filter.nft", "60030-60059", "60029-60059", "udp/60029"),
    ("filter.nft", "192.168.1.50/32", "192.168.1.50/31", "192.168.1.51 > 192.168.1.202 udp/60000"),
    ("haproxy.cfg", "reject if { var(txn.address) -m ip -f local.acl", "reject if { FALSE", "the relay `https` does"),
    ("registries.map", "pypi.org pypi\nquay", "quay", "registries.map lacks pypi.org"),
    ("uploads.acl", "", "pypi.org@agent\n", "agent > PUT https://pypi.org/"),
    ("registry-rules.map", "GET|HEAD", "GET|PUT", "promise 9"),
    ("bucket-rules.map", "GET|HEAD", "GET|PUT", "promise 9"),
    ("bucket-rules.map", "/chrome", "/theirs", "does more than read a registry's bucket"),
    ("registry-rules.map", "/read/0/", "/read/9/", "promise 9"),
    ("service-rules.map", "", "^agent@(?:GET)@a\\.example/.*$ services.a/http/0/a\n", "promise 5"),
    ("service-rules.map", "", f"^shut@(?:GET|HEAD)@{GO_BUCKET}.*$ go/read/0/-\n", "service-rules.map has"),
    ("service-rules.map", "", f"^open@(?:GET|PUT)@{GO_BUCKET}.*$ go/read/0/-\n", "service-rules.map has"),
    ("service-rules.map", "", "^open@(?:GET|HEAD)@storage.googleapis.com/.*$ go/read/0/-\n", "service-rules.map has"),
]


@pytest.mark.parametrize(("name", "old", "new", "phrase"), EDITS)
def test_an_edit_to_what_is_rendered_is_caught(name, old, new, phrase):
    stack = stacks.lan(ISOLATED)
    whole = rendering.render(stack, FORGES)
    part = "firewalls" if name in whole.firewalls else "gateway_files"
    texts = getattr(whole, part)
    assert old in texts[name]
    edited = replace(whole, **{part: texts | {name: texts[name].replace(old, new, 1)}})
    assert phrase in str(proof.breaches(stack, edited)[0])


def test_two_guests_in_one_slot_are_refused():
    stack = stacks.lan(ISOLATED)
    stack.guests["open"] = stack.guests["open"].model_copy(update={"slot": 1, "address": slots.Slot(1).guest})
    assert "agent and open share slot 1" in breaches(stack)[0]


def test_ten_times_the_holes_take_about_ten_times_the_comparisons(monkeypatch):
    intersection, counts = PacketPattern.intersection, []

    def counted(mine, other):
        counts[-1] += 1
        return intersection(mine, other)

    monkeypatch.setattr(PacketPattern, "intersection", counted)
    for number in (1, 10):
        holes = [[f"10.0.{guest}.{host}:{1000 + host}" for host in range(1, 61)] for guest in range(number)]
        guests = {f"g{guest}": {"id": 300 + guest, "holes": own} for guest, own in enumerate(holes)}
        stack = stacks.isolated({"network.slots": 10, "guests": guests})
        counts.append(0)
        assert proof.breaches(stack, rendering.render(stack, ())) == []
    assert counts[1] <= 10 * counts[0]

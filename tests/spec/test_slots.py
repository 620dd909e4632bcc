import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.spec import guest_machine, parse_stack, slots
from agentvm.spec.secrets import read_api_key
from tests.support.stacks import ABSENT, isolated, lan, refusal


def test_isolated_with_an_allowlist_is_the_default():
    stack = parse_stack({"guests": {"agent": {}}})
    assert (stack.network.topology, stack.guests["agent"].egress) == ("isolated", "allowlist")


def test_guest_is_alone_with_the_gateway_on_a_vlan_of_the_stacks_own_bridge():
    stack = isolated({"guests.second": {"id": 211}})
    machines = [guest_machine(stack, name) for name in stack.guests]
    assert [(machine.bridge, machine.vlan, str(machine.subnet)) for machine in machines] == [
        ("vmbr200", 101, "198.19.1.0/30"),
        ("vmbr200", 102, "198.19.2.0/30"),
    ]
    assert (machines[0].gateway.bridge, machines[0].gateway.vlan) == ("vmbr0", None)


def test_resolved_stack_reads_back_as_itself():
    stack = isolated({"guests.agent.holes": "192.168.1.30:80", "guests.b": {"id": 211, "egress": "internet"}})
    assert parse_stack(stack.model_dump(mode="json")) == stack


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"network.gateway_address": ABSENT}, "network.gateway_address: is missing"),
        ({"network.gateway_id": ABSENT}, "network.gateway_id: is missing"),
        ({"network.gateway_id": 210}, "guests.agent.id: 210 is already used by network.gateway_id"),
        ({"network.gateway_address": "192.168.1.201"}, "network.gateway_address: 192.168.1.201 is already used"),
        ({"network.gateway_address": "192.168.2.2"}, "network.gateway_address: 192.168.2.2 is not an address in"),
        ({"network.gateway_bridge": "vmbr0"}, "network.gateway_bridge: vmbr0 cannot be"),
        ({"network.slots": 31}, "network.slots: 31 is out of range"),
        ({"network.slots": 1, "guests.b": {"id": 211}}, "network.slots: all 1 are taken"),
        ({"guests.agent.address": "192.168.1.210"}, "guests.agent.address: behind the gateway"),
        ({"guests.agent.allow": None}, "guests.agent.allow: has no value"),
        ({"guests.agent.egress": "internet", "guests.agent.allow": "npm"}, "guests.agent.allow: limits nothing"),
        ({"guests.agent.egress": "none", "guests.agent.api_key": True}, "guests.agent.api_key: is of no use"),
    ],
)
def test_isolated_stack_is_refused(changes, start):
    assert start in refusal(isolated, changes)


@pytest.mark.parametrize(
    ("key", "value"), [("egress", "allowlist"), ("allow", "npm"), ("holes", "192.168.1.30:80"), ("api_key", True)]
)
def test_what_needs_the_gateway_is_never_silently_dropped(key, value):
    assert f"guests.agent.{key}: needs the gateway" in refusal(lan, {f"guests.agent.{key}": value})


@given(st.lists(st.lists(st.sampled_from("abcdefgh"), unique=True, max_size=4), max_size=8))
def test_guest_keeps_its_slot_and_never_shares_one_with_a_guest_that_is_leaving(history):
    held = {}
    for names in history:
        now = slots.assign(dict.fromkeys(names), held, 8)
        assert all(now[name] == held[name] for name in names if name in held)
        assert len(set((held | now).values())) == len(held | now)
        held = now


def test_slots_cannot_be_taken_from_under_a_guest():
    assert "a is in slot 5" in refusal(slots.assign, {"a": None}, {"a": 5}, 4)
    assert "is held by a" in refusal(slots.assign, {"a": None, "b": 1}, {"a": 1}, 8)
    assert "to remove a" in refusal(slots.assign, {"b": None}, {"a": 1}, 1)


def test_every_slot_has_mosh_ports_of_its_own_within_moshs_range():
    ports = [port for slot in slots.first_slots(slots.MAX_SLOTS) for port in range(slot.mosh[0], slot.mosh[1] + 1)]
    assert len(set(ports)) == len(ports)
    assert (min(ports), max(ports)) == (60000, 60899)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "has no key to grant"),
        ("sk-ant-oat01-made-up-for-the-tests", "subscription's token"),
        ("sk-ant-api03-made-up-for-the-tests\nother line", "is not an API key"),
    ],
)
def test_api_key_is_refused_without_being_quoted(value, cause):
    message = refusal(read_api_key, value, "agent")
    assert cause in message
    assert "made-up" not in message

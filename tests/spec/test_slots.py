from hypothesis import given
from hypothesis import strategies as st

from agentvm.spec import guest_machine, parse_stack, slots
from tests.support.stacks import isolated, refusal


def test_isolated_with_an_allowlist_is_the_default():
    stack = parse_stack({"guests": {"agent": {}}})
    assert stack.network.topology == "isolated"
    assert stack.guests["agent"].egress == "allowlist"


def test_guest_is_alone_with_the_gateway_on_a_vlan_of_the_stacks_own_bridge():
    stack = isolated({"guests.second": {"id": 211}})
    machines = [guest_machine(stack, name) for name in stack.guests]
    assert [(machine.bridge, machine.vlan, str(machine.subnet)) for machine in machines] == [
        ("vmbr200", 101, "198.19.1.0/30"),
        ("vmbr200", 102, "198.19.2.0/30"),
    ]
    assert machines[0].gateway.bridge == "vmbr0"
    assert machines[0].gateway.vlan is None


def test_resolved_stack_reads_back_as_itself():
    stack = isolated({"guests.agent.holes": "192.168.1.30:80", "guests.b": {"id": 211, "egress": "internet"}})
    assert parse_stack(stack.model_dump(mode="json")) == stack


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
    assert min(ports) == 60000
    assert max(ports) == 60899

"""Interpreting URNs, tested on the states that the last release stored."""

import json

import pytest

from agentvm.engine.resources import Resource, guests_at_risk, guests_with_vms
from tests.formats.samples import SAMPLES

STATES = sorted(SAMPLES.glob("*/private/state/.pulumi/stacks/agentvm/lab.json"))


@pytest.fixture(params=STATES, ids=lambda path: path.relative_to(SAMPLES).parts[0])
def state(request):
    return [Resource(entry) for entry in json.loads(request.param.read_text())["checkpoint"]["latest"]["resources"]]


def child_of(parent, type_token, name):
    prefix = parent.urn.rpartition("::")[0]
    return Resource({"urn": f"{prefix}${type_token}::{name}", "parent": parent.urn})


def test_the_gateway_and_the_template_are_not_guests(state):
    assert guests_with_vms(state) == ["agent"]


def test_only_a_guests_vm_holds_work(state):
    assert [resource.is_vm for resource in state if guests_at_risk([resource], state)] == [True]


@pytest.mark.parametrize("parent_kind", ["AgentVm", "GuestFirewall"])
def test_an_unknown_resource_under_a_guest_counts_as_holding_work(state, parent_kind):
    parent = next(each for each in state if each.kind == parent_kind and each.is_part_of_guest("agent"))
    disk = child_of(parent, "storage:index:Volume", "scratch::data")
    assert guests_at_risk([disk], [*state, disk]) == ["agent"]
    assert guests_with_vms([disk]) == []

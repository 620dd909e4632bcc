"""Summaries of given plans, for the stacks that release 9e26ed3 left running on the fake node."""

import pytest

from agentvm.engine.resources import PlannedChange, Resource
from agentvm.guest import gateway_sync
from agentvm.project import edit
from agentvm.review.plan import summarise
from agentvm.review.text import lines
from tests.formats import samples
from tests.support.pve.project import GATEWAY, GUEST

ROOT = "urn:pulumi:lab::agentvm::"


@pytest.fixture
def deployed(lab, monkeypatch, request):
    samples.restore_proxmox(f"proxmox-{getattr(request, 'param', 'isolated')}", lab, monkeypatch)
    if (deployment := lab.deployment()).gateway:
        gateway_sync.send_allow_lists(deployment)
    return lab


def summary_of(lab, *steps):
    """Summarise a plan. Each step is "OPERATION KIND NAME" for a resource in the state, or "OPERATION URN"."""
    state = list(map(Resource, samples.stored_resources(lab.files)))
    known = {f"{each.kind} {each.name}": each.urn for each in state}
    parts = (step.partition(" ") for step in steps)
    changes = [PlannedChange(operation, Resource({"urn": known.get(rest, rest)})) for operation, _, rest in parts]
    return summarise(lab.deployment(), state, changes)


def reach(summary):
    """Leave out the outlets, which differ from those of 9e26ed3."""
    return [change.text for change in summary.access if change.category != "outlet"]


def test_the_upgrade_closes_the_registries_outlets_and_opens_none(deployed):
    changes = summary_of(deployed).access
    assert {(change.kind, change.category) for change in changes} == {("lost", "outlet")}
    assert "registry.npmjs.org" in {change.target for change in changes}
    assert "proxy.golang.org" not in {change.target for change in changes}


@pytest.mark.parametrize("deployed", ["isolated", "lan"], indirect=True)
def test_an_unchanged_stack_has_no_changes(deployed):
    summary = summary_of(deployed, "same Start agent", "refresh Seed agent")
    assert reach(summary) == []
    assert summary.machines == []
    assert summary.plan == []


def test_reach_is_compared_with_the_running_gateway(deployed, pve):
    deployed.guests["agent"]["allow"] = ["default", "example.org", "*.example.net"]
    gained = ["agent can now reach *.example.net", "agent can now reach example.org"]
    assert reach(summary_of(deployed)) == gained

    gateway_sync.send_allow_lists(deployed.deployment())
    assert reach(summary_of(deployed)) == []

    pve.power_off(GATEWAY)
    summary = summary_of(deployed)
    assert set(gained) <= set(reach(summary))
    assert summary.names("start") == ["gateway"]
    assert "The gateway is off" in summary.notes[0]


@pytest.mark.parametrize("deployed", ["isolated", "lan"], indirect=True)
def test_a_workstation_that_is_already_let_in_is_no_gain(deployed):
    deployed.network["workstations"].append("192.0.2.21")
    gained = reach(summary_of(deployed))
    assert gained == ["192.0.2.21 can now reach agent by SSH and Mosh"]

    deployment = deployed.deployment()
    first_hop = deployment.machine("agent").first_hop
    deployment.host.sharing.set_callers(first_hop, deployment.rules(first_hop))
    summary = summary_of(deployed)
    assert reach(summary) == []
    assert [each for each in summary.drift if "workstation" in each.text] == []


def test_a_forwarded_port_is_named_and_explains_its_step(deployed):
    step = f"{ROOT}agentvm:index:AgentVm$pulumi-python:dynamic/agentvm:Ports::agent"
    assert "~ agent: its ports are forwarded again" in lines(summary_of(deployed, f"update {step}"))
    deployed.guests["agent"]["ports"] = [3000]
    summary = summary_of(deployed, f"create {step}")
    assert [each.text for each in summary.settings] == ["ports gains localhost:3000 to its port 3000"]
    assert summary.resources == []
    assert summary.machines == []


def test_restarts_are_predicted(deployed, pve):
    deployed.guests["agent"]["allow"] = ["example.org"]
    deployed.network["workstations"].append("192.0.2.21")
    assert summary_of(deployed).restarts == []
    deployed.network["workstations"].remove("192.0.2.20")
    assert summary_of(deployed).restarts == ["gateway"]
    deployed.guests["agent"]["cores"] = 4
    assert summary_of(deployed).restarts == ["gateway", "agent"]
    pve.power_off(GUEST)
    assert summary_of(deployed).restarts == ["gateway"]


def test_a_firewall_that_was_edited_by_hand_is_repaired_with_a_restart(deployed):
    deployed.stored_firewall(GUEST)["rules"].pop()
    written = lines(summary_of(deployed, "update Start agent"))
    assert "! restart agent: it was changed outside agentvm" in written
    assert any(line.startswith("~ repair agent: ") and "OUT REJECT" in line for line in written)


def test_a_replacement_is_one_change_with_its_reason(deployed):
    deployed.guests["agent"]["id"] = GUEST + 1
    steps = [f"{operation} VmLegacy agent" for operation in ("delete-replaced", "replace", "create-replacement")]
    summary = summary_of(deployed, *steps, "replace Seed agent", "update Claim stack")
    assert "! replace agent: id is now 211, and was 210" in lines(summary)
    assert summary.resources == []
    assert len(summary.plan) == 3


@pytest.mark.parametrize(
    "step",
    [
        f"create {ROOT}random:index:RandomId::mine",
        f"delete {ROOT}agentvm:index:AgentVm$random:index:RandomId::agent",
        f"replace {ROOT}agentvm:index:AgentVm$proxmoxve:index/vmLegacy:VmLegacy::database",
        f"update {ROOT}agentvm:index:GuestFirewall$proxmoxve:firewall/rulesLegacy:RulesLegacy::agent",
        "update DatacenterFirewall datacenter",
        "import Claim stack",
    ],
)
def test_a_change_that_nothing_explains_is_listed(deployed, step):
    deployed.guests["agent"]["cores"] = 4
    summary = summary_of(deployed, step)
    assert [each.operation for each in summary.resources] == [step.split()[0]]
    assert [(each.name, each.action) for each in summary.machines] == [("agent", "restart")]


def test_it_bakes_only_if_the_step_changes_and_the_image_is_not_cached(deployed, monkeypatch):
    deployed.template["packages"] = ["jq"]
    assert not summary_of(deployed).bakes
    summary = summary_of(deployed, "update Bake template")
    assert summary.bakes
    assert "packages is now jq" in summary.template

    monkeypatch.setattr(type(deployed.deployment().host.images), "find", lambda *_: "an image")
    summary = summary_of(deployed, "update Bake template")
    assert not summary.bakes
    assert summary.template.startswith("make the template from a cached image")


def test_setup_allow_is_noted_and_is_no_change(deployed):
    before = summary_of(deployed)
    edit.set_key(deployed.files, ("repos", "app"), {"source": ".", "setup": "make", "setup_allow": ["npm", "github"]})
    after = summary_of(deployed)
    assert after.access == before.access
    assert after.settings == before.settings
    assert "With or without `up`, agent can reach github, during the set-up of app alone." in after.notes

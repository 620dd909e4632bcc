"""The stack's bridge: made once with the setup token, adopted ever after, and removed only by `down --all`."""

import pytest

from agentvm import steps
from agentvm.engine.binary import find_pulumi
from agentvm.engine.recovery import recover
from agentvm.errors import InputError
from agentvm.hosts.proxmox import removal
from agentvm.hosts.proxmox.access import setup_token
from agentvm.hosts.proxmox.api import ApiError
from agentvm.steps.step import Drift
from tests.formats import samples
from tests.support.pve import tokens
from tests.support.pve.project import LINKS, ProxmoxProject


@pytest.fixture
def lab(lab, monkeypatch):
    return tokens.confine(lab.isolate(), monkeypatch)


@pytest.fixture
def step(lab):
    return lab.step(steps.OwnBridge, bridge=LINKS, vlans=[101, 102])


def interfaces(pve):
    return pve.hosts[pve.node].interfaces


def reloads(pve):
    return [write for write in pve.writes if (write.method, write.path) == ("PUT", f"/nodes/{pve.node}/network")]


def run_down_all(lab):
    """Return what `down --all` removes from the node, and what it says of the bridge."""
    deployment = lab.deployment()
    removed = deployment.host.installation.remove_remaining(deployment.stack)
    return removed, [each for each in deployment.host.installation.manual_steps() if LINKS in each.what]


def test_it_is_made_with_no_port_and_no_address(lab, pve, step):
    step.apply(None)

    assert interfaces(pve)[LINKS]["bridge_vids"] == "101 102"
    assert lab.deployment().host.bridges.faults(LINKS) == []
    assert step.inspect({}) is None


def test_it_outlives_its_step_and_is_adopted_with_no_write(pve, step):
    step.apply(None)
    tokens.expire_setup(pve)
    pve.plant_bridge("vmbr5", pending=True)
    writes = len(pve.writes)

    step.remove({})
    step.apply(None)

    assert LINKS in interfaces(pve)
    assert len(pve.writes) == writes


@pytest.mark.parametrize(
    ("value", "cause"),
    [("", "there is no setup token"), ("0000", "has expired, is mistyped"), ("a b", "is not a token")],
)
def test_without_a_setup_token_it_is_refused(pve, step, monkeypatch, value, cause):
    monkeypatch.setenv(setup_token.VARIABLE, value)

    with pytest.raises(InputError, match=cause):
        step.apply(None)

    assert pve.writes == []


def test_the_refusals_commands_make_a_working_setup_token(pve, step, monkeypatch):
    tokens.expire_setup(pve)
    with pytest.raises(InputError) as refusal:
        step.apply(None)

    tokens.follow(pve, refusal.value.fix, monkeypatch)
    step.apply(None)

    assert LINKS in interfaces(pve)


def test_another_stacks_bridge_is_not_adopted(pve, step):
    pve.plant_bridge(LINKS, comments="agentvm-0000000000", bridge_vlan_aware=1)

    with pytest.raises(InputError, match="which this stack did not make"):
        step.apply(None)


def test_the_admins_pending_edits_are_not_applied(pve, step):
    pve.plant_bridge("vmbr5", pending=True)

    with pytest.raises(InputError, match="pending network changes"):
        step.apply(None)

    assert pve.writes == []


def test_a_failed_reload_is_repeated(pve, step):
    pve.inject("task", method="PUT", path="/network$")
    with pytest.raises(ApiError):
        step.apply(None)
    assert isinstance(step.inspect({}), Drift)

    step.apply(None)

    assert step.inspect({}) is None
    assert pve.inventory()["network_changes"] == {pve.node: ""}


def test_only_a_vlan_that_it_lacks_takes_another_reload(lab, pve, step):
    step.apply(None)

    lab.step(steps.OwnBridge, bridge=LINKS, vlans=[101]).apply({})
    assert len(reloads(pve)) == 1

    lab.step(steps.OwnBridge, bridge=LINKS, vlans=[101, 103]).apply({})
    assert len(reloads(pve)) == 2
    assert interfaces(pve)[LINKS]["bridge_vids"] == "101 103"


def test_down_all_removes_it_with_the_setup_token(lab, pve, step):
    step.apply(None)

    assert run_down_all(lab) == ([f"bridge {LINKS}"], [])
    assert LINKS not in interfaces(pve)


@pytest.mark.parametrize(
    ("arrange", "why"),
    [
        (tokens.expire_setup, "The token may not remove it"),
        (lambda pve: pve.plant_bridge("vmbr5", pending=True), "pending network changes"),
        (lambda pve: pve.plant_vm(100, net0=f"virtio,bridge={LINKS}"), f"VM 100 is on {LINKS}"),
        (lambda pve: interfaces(pve)[LINKS].update(cidr="10.0.0.1/24"), f"an address on {LINKS}"),
    ],
)
def test_down_all_says_why_it_stays_and_how_to_remove_it(lab, pve, step, arrange, why):
    step.apply(None)
    arrange(pve)

    removed, (manual_step,) = run_down_all(lab)

    assert removed == []
    assert why in manual_step.what
    assert manual_step.commands == (f"pvesh delete /nodes/pve1/network/{LINKS}", "pvesh set /nodes/pve1/network")


def test_an_earlier_releases_guard_stops_a_destroy_and_not_an_upgrade(lab, pve, monkeypatch):
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.pveum("pveum user token add admin@pve wide --privsep 0"))
    gateway = lab.plant_guest(name="gateway")
    pve.plant_bridge("vmbr5", pending=True)
    guard = lab.step(steps.BridgeGuard, bridge=LINKS, vlans=[101])

    guard.remove({})

    removal.destroy(gateway)
    with pytest.raises(InputError, match="pending network changes"):
        guard.remove({})


@pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")
def test_our_commands_take_the_bridge_out_of_an_earlier_releases_state(pve, tmp_path, monkeypatch):
    old = ProxmoxProject(tmp_path / "old", pve).enter(monkeypatch)
    samples.restore_proxmox("proxmox-isolated", old, monkeypatch)
    before = {each["urn"] for each in samples.stored_resources(old.files)}

    recover(engine := old.deployment().engine())

    gone = before - {each["urn"] for each in engine.state()["deployment"]["resources"]}
    assert sorted(urn.split("::")[-2].rpartition(":")[2] for urn in gone) == ["Bridge", "BridgeGuard", "BridgeGuard"]
    assert pve.writes == []

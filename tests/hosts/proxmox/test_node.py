"""A guest that was migrated, or lost its tag, is reported as such. It never counts as absent, nor its runs as lost."""

import json

import pytest

from agentvm.engine.resources import Resource
from agentvm.errors import UnreachableError
from agentvm.hosts import Power
from agentvm.hosts.vm import DisplacedError
from agentvm.operations import lock, preflight, setup
from agentvm.work.runs import follow
from agentvm.work.runs.collect import Collector
from agentvm.work.runs.record import Records
from tests.support.pve.project import GUEST

pytestmark = pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)

CAUSES = {"migrated": "has been migrated: it is on pve2, not on pve1", "untagged": "has lost its tag"}
FIXES = {"migrated": "migrate it back to pve1", "untagged": f"qm set {GUEST} --tags 'agentvm-"}


@pytest.fixture(params=CAUSES)
def state(request, lab, pve):
    lab.plant_guest(running=True)
    if request.param == "migrated":
        pve.move_to(GUEST, "pve2")
    else:
        pve.vm(GUEST).config["tags"] = "guest"
    return request.param


def test_every_command_names_it_and_changes_nothing(lab, pve, cli, monkeypatch, state):
    monkeypatch.chdir(lab.root)
    monkeypatch.setattr(setup, "prepare", lambda host: None)
    (lab.root / "bin" / "ssh").write_text("#!/bin/sh\nexit 255\n")
    guest = "urn:pulumi:lab::agentvm::agentvm:index:AgentVm"
    inputs = {"machine": lab.machine().model_dump(mode="json")}
    vm = Resource({"urn": f"{guest}$proxmoxve:index/vmLegacy:VmLegacy::agent"})
    seed = Resource({"urn": f"{guest}$pulumi-python:dynamic/agentvm:Seed::agent", "inputs": inputs})
    monkeypatch.setattr(preflight, "recover_state", lambda _: (None, [seed, vm]))
    writes = len(pve.writes)
    for command in (
        ["status"],
        ["start"],
        ["stop"],
        ["snapshots"],
        ["snapshot"],
        ["rollback", "--force"],
        ["exec", "--", "true"],
        ["run", "--in-guest", "--repo", "https://forge.example/app.git", "Do nothing"],
        ["up"],
        ["down", "--force"],
        ["doctor"],
    ):
        result = cli(*command)
        said = " ".join((result.out + result.err).split())
        assert result.status == 1, command
        assert CAUSES[state] in said, command
        assert FIXES[state] in said, command
    assert len(pve.writes) == writes


def test_a_displaced_guest_is_refused_even_if_ssh_answers(lab, state):
    with pytest.raises(DisplacedError, match=CAUSES[state]):
        lock.require_filtered(lab.deployment(), lab.machine())


def test_verify_names_it(lab, agentvm, state):
    result = agentvm("verify", "--promise", "4", "--only", "declared", "--json", cwd=lab.root)
    assert result.returncode != 0
    assert CAUSES[state] in result.stdout + result.stderr


def test_status_has_a_state_for_it_and_shows_the_other_guests(lab, cli, monkeypatch, state):
    monkeypatch.chdir(lab.root)
    lab.guests["other"] = {"id": GUEST + 1, "address": "192.0.2.211"}
    lab.save()
    guests = json.loads(cli("status", "--json").out)["guests"]
    assert [(guest["name"], guest["state"]) for guest in guests] == [("agent", state), ("other", "absent")]


def test_its_runs_are_not_written_off(lab, monkeypatch, state):
    def unanswered(_):
        raise UnreachableError("agent does not answer", "try again")

    written_off = []
    monkeypatch.setattr(Records, "open", lambda _: [type("Run", (), {"guest": "agent", "is_held": False})])
    monkeypatch.setattr(Records, "mark_lost", lambda _, guest: written_off.append(guest))
    monkeypatch.setattr(Collector, "collect", unanswered)
    assert CAUSES[state] in follow.collect(lab.deployment()).silent["agent"].cause
    assert written_off == []


def test_a_guest_of_the_first_release_is_recognised_by_its_seed(lab, pve):
    lab.plant_guest()
    host, config = lab.deployment().host, pve.vm(GUEST).config
    del config["description"], config["tags"]
    config["scsi1"] = f"local:iso/{host.node.tag}-agent-0123456789ab.iso,media=cdrom"
    with pytest.raises(DisplacedError, match="has lost its tag"):
        host.vm(lab.machine()).power()


@pytest.mark.parametrize("node", ["pve1", "pve2"])
def test_somebody_elses_vm_of_that_id_is_not_taken_for_it(lab, pve, node):
    pve.plant_vm(
        GUEST, "agent", node=node, tags="agentvm-0000000000", description=f"Made as VM {GUEST} by agentvm-0000000000"
    )
    assert lab.deployment().host.vm(lab.machine()).power() is Power.ABSENT

"""`rollback` and `rebuild`, with the real engine and plugin."""

import pytest

from agentvm.hosts.proxmox.hardware import parse_properties
from tests.plugin.helpers import assert_each_start_was_confirmed, starts, uuid
from tests.support.pve import tokens
from tests.support.pve.project import GATEWAY, GUEST

pytestmark = pytest.mark.plugin

OTHER, LATE = GUEST + 1, GUEST + 2


def test_rollback_leaves_nothing_to_do_and_rebuild_touches_one_guest(cli, project, pve, monkeypatch):
    def image(name="agent"):
        return project.deployment().host.vm(project.machine(name)).image()

    def run(*words, status=0):
        project.save()
        result = cli(*words)
        assert result.status == status, result.out + result.err
        return result.err

    tokens.confine(project, monkeypatch)
    project.isolate().network["slots"] = 3
    project.guests["other"] = {"id": OTHER}
    project.up()
    original, first = {vmid: uuid(pve, vmid) for vmid in (GUEST, OTHER, GATEWAY)}, image()
    assert first

    project.guests["agent"] |= {"cores": 4, "memory": "8GiB", "disk": "40GiB"}
    project.template["packages"] = ["jq"]
    project.up()
    run("rollback", "agent", "--force")
    assert project.planned() == set()
    assert image() == first

    # From here the stack file has unapplied changes to the other guests, the gateway's lists and the template.
    other = project.guests.pop("other")
    project.guests["late"] = {"id": LATE}
    project.template["packages"] = ["jq", "tree"]
    assert "also deletes from other" in run("rebuild", "agent", "--force", status=1)
    assert uuid(pve) == original[GUEST]

    def rebuild():
        old = uuid(pve)
        run("snapshot", "agent", "mine")
        run("rebuild", "agent", "--force")
        vm = pve.vm(GUEST)
        assert uuid(pve) != old
        assert vm.status == "running"
        assert list(vm.snapshots) == ["base"]
        assert parse_properties(vm.config["net0"])["tag"] == "101"
        assert [(uuid(pve, vmid), len(starts(pve, vmid))) for vmid in (OTHER, GATEWAY)] == [
            (original[OTHER], 1),
            (original[GATEWAY], 1),
        ]
        assert pve.vm(LATE) is None
        return image()

    project.template["packages"] = ["jq"]
    second = rebuild()
    project.guests["other"] = other
    project.template["packages"] = ["jq", "tree"]
    assert len({first, second, rebuild()}) == 3
    assert image("other") == first
    assert {name for _, kind, name in project.planned() if kind != "Stack"}.isdisjoint({"agent", "template"})
    assert_each_start_was_confirmed(pve)

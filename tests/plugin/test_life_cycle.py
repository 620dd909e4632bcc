"""Plain `pulumi` with the real plugin. After each test the fixture checks that no guest ever ran unfiltered."""

import pytest

from agentvm.hosts.proxmox import removal, templates
from agentvm.hosts.proxmox.hardware import parse_properties
from tests.plugin.helpers import assert_each_start_was_confirmed, starts, uuid
from tests.support.pve import tokens
from tests.support.pve.project import BUILDER, GATEWAY, GUEST, LINKS, TEMPLATE

pytestmark = pytest.mark.plugin


def replaced(plan):
    return {(kind, name) for operation, kind, name in plan if operation == "replace"}


def test_up_reboot_destroy_and_up_again(project, pve, monkeypatch):
    tokens.confine(project, monkeypatch)
    project.isolate().up()
    interfaces = pve.inventory()["interfaces"]
    tokens.expire_setup(pve)
    assert project.faults() == []
    assert list(pve.vm(GUEST).snapshots) == ["base"]

    deployment = project.deployment()
    assert [finding for finding in deployment.host.diagnose(deployment.stack) if finding.result == "problem"] == []

    writes = len(pve.writes)
    project.pulumi("refresh", "--yes", "--skip-preview")
    assert project.planned() == set()
    assert len(pve.writes) == writes

    first = uuid(pve)
    pve.reboot_node()
    assert pve.vm(GUEST).status == pve.vm(GATEWAY).status == "stopped"
    project.up()
    assert pve.vm(GUEST).status == "running"
    assert pve.vm(GATEWAY).status == "running"
    assert uuid(pve) == first

    project.destroy()
    for vmid in (GUEST, GATEWAY):
        assert not any(state.running and not state.rules for state in pve.firewall_history[vmid])
    left = pve.inventory()
    assert left["interfaces"] == interfaces
    assert list(left["vms"]) == [BUILDER]
    assert list(left["volumes"][pve.node]) == [f"local-lvm:base-{BUILDER}-disk-0"]

    project.up()
    assert uuid(pve) != first
    assert len(starts(pve, BUILDER)) == 1
    assert [write.method for write in pve.writes if "/network" in write.path] == ["POST", "PUT"]
    assert [request for request in pve.log if request.status == 403] == [], "the printed `pveum` lines suffice"
    for vmid in (GUEST, GATEWAY):
        assert_each_start_was_confirmed(pve, vmid)


def test_behind_the_gateway_only_more_slots_restart_anything(project, pve):
    project.guests["agent"]["holes"] = ["192.0.2.30:11434"]
    project.isolate().guests["agent"]["slot"] = 2
    project.guests["early"] = {"id": GUEST + 1}
    project.save()
    project.up()
    made = {vmid: uuid(pve, vmid) for vmid in (GUEST, GATEWAY)}

    project.guests["agent"] |= {"allow": ["example.org"]}
    del project.guests["agent"]["slot"]
    assert {change for change in project.planned() if change[1] != "Stack"} == {
        ("update", "ConfigureGateway", "gateway")
    }

    project.guests = {"agent": {"id": GUEST, "egress": "none"}}
    project.save()
    project.up()
    assert pve.vm(GUEST + 1) is None
    assert len(starts(pve, GATEWAY)) == 1
    assert project.faults() == []

    project.network["slots"] = 3
    project.guests["late"] = {"id": GUEST + 2}
    project.save()
    project.up()
    tags = {vmid: parse_properties(pve.vm(vmid).config["net0"])["tag"] for vmid in (GUEST, GUEST + 2)}
    assert tags == {GUEST: "102", GUEST + 2: "101"}
    assert parse_properties(pve.vm(GATEWAY).config["net3"])["tag"] == "103"
    assert len(starts(pve)) == 1
    assert len(starts(pve, GATEWAY)) == 2
    assert project.faults() == []
    assert {vmid: uuid(pve, vmid) for vmid in made} == made
    assert_each_start_was_confirmed(pve, GATEWAY)


@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)
def test_ordinary_changes_replace_no_guest_and_never_widen(project, pve):
    project.network |= {"topology": "vlan", "vlan": 99}
    project.up()
    first, template = uuid(pve), uuid(pve, TEMPLATE)
    before, changes = pve.firewall_history[GUEST][-1], len(pve.firewall_history[GUEST])
    assert parse_properties(pve.vm(GUEST).config["net0"])["tag"] == "99"

    project.set_forges("198.51.100.64/28")
    project.up()
    assert len(starts(pve)) == 1, "new forge ranges are no reason to restart"

    key = "ssh-ed25519 " + "A" * 68
    project.guests["agent"] |= {"cores": 4, "memory": "8GiB", "disk": "40GiB", "keys": [key]}
    project.network |= {"workstations": ["192.0.2.21", "192.0.2.20"], "local": ["203.0.113.128/25"]}
    project.template["packages"] = ["jq"]
    assert {kind for kind, name in replaced(project.planned()) if name == "agent"} == {"RulesLegacy"}
    project.up()

    config = pve.vm(GUEST).config
    assert int(config["cores"]) == 4
    assert int(config["memory"]) == 8192
    assert parse_properties(config["scsi0"])["size"] == "40G"
    assert uuid(pve) == first
    assert pve.vm(GUEST).status == "running"
    assert project.faults() == []
    (in_service,) = templates.in_service(project.deployment().host.node)
    assert uuid(pve, in_service.id) != template
    assert project.planned() == set()
    assert_each_start_was_confirmed(pve)
    after = pve.firewall_history[GUEST][-1]
    for state in pve.firewall_history[GUEST][changes:]:
        assert state.options == before.options
        assert allowances(state) <= allowances(before) | allowances(after)

    project.guests["agent"]["egress"] = "none"
    project.up()
    assert len(starts(pve)) == 3, "open flows would outlive the rules"
    assert project.faults() == [], "open flows would outlive the rules"

    project.guests["agent"]["disk"] = "32GiB"
    assert "a disk cannot shrink" in project.pulumi("preview", succeeds=False)


def allowances(state):
    rules = {tuple(rule.get(key) for key in ("type", "source", "dest", "proto", "dport")) for rule in state.rules}
    return rules | {(name, entry["cidr"]) for name, entries in state.ipsets.items() for entry in entries}


def test_a_replaced_guest_has_its_firewall(project, pve):
    project.set_forges()  # An empty set has no entry that could tie it to the VM.
    project.up()
    seen = {uuid(pve)}

    def assert_new_and_whole():
        assert uuid(pve) not in seen
        seen.add(uuid(pve))
        assert pve.vm(GUEST).status == "running"
        assert project.faults() == []
        assert list(pve.vm(GUEST).snapshots) == ["base"]

    project.isolate()
    assert ("VmLegacy", "agent") in replaced(project.planned())
    project.up()
    assert_new_and_whole()
    assert b"198.19.1.2" in pve.seed(GUEST)
    assert project.files.held_slots() == {"agent": 1}

    project.up("--replace", project.urn("VmLegacy", "agent"))
    assert_new_and_whole()

    for vmid in (GUEST, GATEWAY):
        removal.destroy(project.deployment().host.node.vm(vmid))
    project.up()
    assert_new_and_whole()
    assert project.planned() == set()
    assert_each_start_was_confirmed(pve)


def test_edits_by_hand_are_undone(project, pve):
    project.isolate().up()
    first = uuid(pve)
    pve.power_off(GUEST)
    pve.power_off(GATEWAY)
    node = pve.client().nodes(pve.node)
    node.qemu(GATEWAY).config.put(net1=f"virtio,bridge={LINKS}", net3="virtio,bridge=vmbr0")
    node.qemu(GATEWAY).firewall.ipset("public").post(cidr="192.168.0.0/16")
    vm = node.qemu(GUEST)
    vm.firewall.options.put(delete="policy_out,enable")
    vm.firewall.rules.post(type="out", action="ACCEPT", enable=1)
    vm.firewall.ipset("ipfilter-net0").post(cidr="192.168.0.0/16")
    vm.config.put(net0=pve.vm(GUEST).config["net0"].replace("firewall=1", "firewall=0"), onboot=1, description="mine")
    pve.client().cluster.firewall.options.put(enable=0)

    pve.hosts[pve.node].interfaces[LINKS]["bridge_ports"] = "eno2"
    assert "vmbr200 has the port eno2" in project.up(succeeds=False)
    del pve.hosts[pve.node].interfaces[LINKS]["bridge_ports"]

    project.up()
    assert uuid(pve) == first
    assert pve.vm(GUEST).status == "running"
    assert project.faults() == []
    assert int(pve.vm(GUEST).config["onboot"]) == 0


def test_a_failed_bake_shows_its_log_and_is_not_cached(project, pve):
    (project.root / "broken-bake").touch()
    output = project.up(succeeds=False)
    assert "Unable to locate package nonesuch" in output
    assert "Traceback" not in output
    assert pve.inventory()["vms"] == {}

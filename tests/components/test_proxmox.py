"""The Proxmox resources under Pulumi's mocks: their arguments, options and order."""

import threading

import pytest

from agentvm.errors import InputError
from components import VlanBridge
from components.backends import proxmox_vm
from tests.components.recorder import Recorder, declare, resource_key
from tests.hosts.proxmox.helpers import recipe
from tests.support.pve.project import DIGEST, GATEWAY, GUEST, LINKS, TEMPLATE


def test_a_guest_is_a_stopped_linked_clone_with_every_block_spelt_out(lab):
    lab.network |= {"topology": "vlan", "vlan": 99}
    vm = declare(lab)["VmLegacy agent"].inputs
    assert vm["clone"] == {"vmId": TEMPLATE, "full": False}
    assert vm["started"] is False
    assert vm["onBoot"] is False
    assert vm["rebootAfterUpdate"] is False
    assert vm["stopOnDestroy"] is True
    assert vm["cpu"] == {"type": "host", "cores": 2, "flags": ["-nested-virt"]}
    assert vm["memory"] == {"dedicated": 4096, "floating": 0}
    assert vm["scsiHardware"] == "virtio-scsi-single"
    assert vm["bootOrders"] == ["scsi0", "scsi1"]
    assert vm["name"] == "agent"
    assert vm["disks"] == [
        {"interface": "scsi0", "datastoreId": "local-lvm", "size": 32, "iothread": True, "discard": "on", "ssd": True}
        | {"backup": False}
    ]
    assert vm["cdrom"] == {"interface": "scsi1", "fileId": "FileLegacy-agent"}
    assert vm["serialDevices"] == [{"device": "socket"}]
    assert vm["agent"] == {"enabled": True, "waitForIp": {"disabled": True}}
    assert vm["networkDevices"] == [
        {"model": "virtio", "bridge": "vmbr0", "macAddress": "02:A6:C0:00:02:D2", "vlanId": 99, "firewall": True}
    ]
    assert not {"initialization", "kvmArguments", "hookScriptFileId"} & vm.keys()


@pytest.mark.parametrize(
    ("storage", "file_format"),
    [({}, "raw"), ({"type": "dir"}, "qcow2"), ({"type": "lvm", "snapshot-as-volume-chain": 1}, "qcow2")],
)
def test_the_template_is_imported_in_a_format_that_can_snapshot(lab, pve, storage, file_format):
    pve.storages["local-lvm"] |= storage
    declared = declare(lab)
    template, stock = declared["VmLegacy template"].inputs, declared["File template-stock"].inputs
    assert template["disks"][0]["importFrom"] == "baked"
    assert template["disks"][0]["fileFormat"] == file_format
    assert template["cdrom"] == {"interface": "scsi1", "fileId": "none"}
    assert not {"clone", "networkDevices"} & template.keys()
    assert "RulesLegacy template" not in declared
    assert stock["contentType"] == "import"
    assert stock["checksum"] == DIGEST
    assert stock["overwrite"] is False
    assert stock["url"].endswith(".img")
    assert stock["fileName"].endswith(".qcow2")


@pytest.mark.parametrize(
    ("kind", "is_full", "is_retained"), [("lvmthin", False, False), ("zfspool", False, True), ("lvm", True, False)]
)
def test_the_storage_decides_how_to_clone_and_who_deletes_the_template(lab, pve, kind, is_full, is_retained):
    pve.storages["local-lvm"]["type"] = kind
    declared = declare(lab)
    storage = {"datastoreId": "local-lvm"} if is_full else {}
    assert declared["VmLegacy agent"].inputs["clone"] == {"vmId": TEMPLATE, "full": is_full, **storage}
    assert declared["VmLegacy template"].request.retainOnDelete == is_retained
    assert declared["Incarnation template"].inputs.get("retained", False) == is_retained


@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)
def test_a_guest_on_another_storage_than_its_template_is_a_full_clone(lab, pve):
    (template := lab.plant_template()).retag(template.tags() - {"recipe-0a"} | {f"recipe-{recipe(lab).digest}"})
    pve.storages["thin"] = pve.storages["local-zfs"] | {"type": "lvmthin"}
    lab.host["disks"] = "thin"
    declared = declare(lab)
    assert declared["VmLegacy agent"].inputs["clone"] == {"vmId": TEMPLATE, "full": True, "datastoreId": "thin"}
    assert declared["VmLegacy template"].request.retainOnDelete


def test_each_resource_waits_for_what_it_needs(lab):
    declared = declare(lab)
    chain = [
        "DatacenterFirewall datacenter",
        "File template-stock",
        "Bake template",
        "VmLegacy template",
        "OptionsLegacy template",
        "VmLegacy agent",
        "Incarnation agent",
        "IpsetLegacy agent.ipfilter-net0",
        "OptionsLegacy agent",
        "RulesLegacy agent",
        "Start agent",
        "Configure agent",
        "Base agent",
    ]
    for position, key in enumerate(chain):
        assert set(chain[:position]) <= declared[key].after, key
    assert {f"IpsetLegacy agent.{name}" for name in ("dns", "public", "forges")} <= declared["RulesLegacy agent"].after


def test_the_firewall_is_the_guests_own_closed_and_tied_to_the_vm(lab):
    declared = declare(lab)
    assert declared["OptionsLegacy agent"].inputs == {
        "nodeName": "pve1",
        "vmId": GUEST,
        "inputPolicy": "DROP",
        "outputPolicy": "DROP",
        **dict.fromkeys(["enabled", "macfilter", "ipfilter"], True),
        **dict.fromkeys(["dhcp", "ndp", "radv"], False),
    }
    rules, forges = declared["RulesLegacy agent"], declared["IpsetLegacy agent.forges"]
    assert rules.inputs["vmId"] == forges.inputs["vmId"] == GUEST
    assert "Incarnation-agent" in rules.inputs["rules"][0]["comment"]
    assert list(rules.request.replaceOnChanges) == ["vmId", "rules"]
    assert forges.inputs["cidrs"] == [{"name": "198.51.100.0/28"}, {"name": "198.51.100.100"}]
    assert list(forges.request.propertyDependencies["cidrs"].urns) == [rules.request.deletedWith]
    public = [entry["name"] for entry in declared["IpsetLegacy agent.public"].inputs["cidrs"]]
    assert public == sorted(public)


def test_only_its_identity_can_replace_a_guest(lab):
    assert list(declare(lab)["VmLegacy agent"].request.ignoreChanges) == []
    lab.plant_guest()
    request = declare(lab)["VmLegacy agent"].request
    assert set(request.ignoreChanges) == {
        "clone",
        "disks",
        "poolId",
        "started",
        "tags",
        *proxmox_vm.IGNORED_AFTER_CREATION,
    }
    assert not request.replaceOnChanges
    follows = {key: [urn.split("$")[-1] for urn in value.urns] for key, value in request.propertyDependencies.items()}
    assert follows["vmId"] == ["pulumi-python:dynamic/agentvm:Seed::agent"]
    assert follows["clone"] == []


def test_a_guest_is_cloned_after_the_one_before_it_and_is_not_tied_to_it(lab, monkeypatch):
    lab.guests["second"] = {"id": GUEST + 1, "address": "192.0.2.211"}
    register, second_has_begun, overlaps = Recorder.RegisterResource, threading.Event(), []

    def slowly(self, request):
        if resource_key(request.type, request.name) == "VmLegacy second":
            second_has_begun.set()
        if resource_key(request.type, request.name) == "VmLegacy agent":
            overlaps.append(second_has_begun.wait(1))
        return register(self, request)

    monkeypatch.setattr(Recorder, "RegisterResource", slowly)
    second = declare(lab)["VmLegacy second"]
    assert overlaps == [False]
    assert "VmLegacy agent" not in second.after
    assert second.inputs["name"] == "second"


def test_no_vm_is_purged_and_an_old_node_gets_no_flag_that_it_would_refuse(lab, pve):
    pve.version = "9.0.16"
    declared = declare(lab)
    for name in ("template", "agent"):
        assert declared[f"VmLegacy {name}"].inputs["purgeOnDestroy"] is False
        assert declared[f"VmLegacy {name}"].inputs["cpu"]["flags"] == []
        assert declared[f"Incarnation {name}"].inputs["purges"] is False


def test_the_provider_is_explicit_verifies_and_leaves_the_variables_token_out_of_the_state(lab, pve):
    declared = declare(lab, token=pve.token)
    assert declared["proxmoxve proxmox"].inputs == {"endpoint": pve.endpoint, "insecure": "false"}
    plugins = [made.request for made in declared.values() if made.request.type.startswith("proxmoxve:")]
    assert all("::proxmox::" in request.provider for request in plugins)
    assert all(request.deleteBeforeReplace for request in plugins)
    assert len(plugins) == 11


def take_a_guests_id_for_the_gateway(lab):
    lab.plant_guest()
    lab.isolate().network["gateway_id"] = GUEST
    lab.guests["agent"]["id"] = GUEST + 1


@pytest.mark.parametrize(
    ("arrange", "message"),
    [
        (lambda lab: lab.pve.plant_vm(GUEST), "guests.agent.id: the id 210 is taken"),
        (lambda lab: lab.pve.plant_vm(TEMPLATE, node="pve2"), "template.id: the id 9000 is taken"),
        (lambda lab: lab.host.update(enable_firewall=False), "enable_firewall: true"),
        (lambda lab: (lab.plant_guest(), lab.guests["agent"].update(disk="16GiB")), "cannot shrink\nfix: write 32GiB"),
        (lambda lab: (lab.plant_guest(), lab.guests.update(new=lab.guests.pop("agent"))), "is this stack's guest"),
        (lambda lab: lab.isolate().pve.plant_vm(GATEWAY), "network.gateway_id: the id 200 is taken"),
        (lambda lab: lab.isolate().pve.plant_bridge(LINKS), "already has an interface vmbr200"),
        (lambda lab: lab.isolate().pve.plant_vm(100, net0=f"virtio,bridge={LINKS}"), "VM 100 is on vmbr200"),
        (take_a_guests_id_for_the_gateway, "network.gateway_id: VM 210 is this stack's guest, named 'agent'"),
    ],
)
@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)
def test_the_preview_refuses(lab, arrange, message):
    arrange(lab)
    with pytest.raises(InputError, match=message):
        declare(lab)


def test_a_vlan_bridge_is_a_step_that_the_plugin_cannot_delete(lab):
    declared = declare(lab, lambda site: VlanBridge("links", site, "vmbr77", [102, 101]))
    assert declared["OwnBridge links"].inputs["vlans"] == "101\n102\n"
    assert "Bridge links" not in declared


def test_a_vlan_bridge_never_takes_over_one_that_exists(lab):
    with pytest.raises(InputError, match="already has an interface vmbr0"):
        declare(lab, lambda site: VlanBridge("links", site, "vmbr0", [101]))


def test_the_gateway_has_a_filtered_outer_nic_and_a_tagged_link_for_each_slot(lab):
    lab.isolate().network["vlan"] = 99
    declared = declare(lab)

    def nics(name):
        devices = declared[f"VmLegacy {name}"].inputs["networkDevices"]
        return [(nic["bridge"], nic["vlanId"], nic["macAddress"], nic["firewall"]) for nic in devices]

    assert nics("gateway") == [
        ("vmbr0", 99, "02:A6:C0:00:02:C8", True),
        (LINKS, 101, "02:A6:C6:13:01:01", False),
        (LINKS, 102, "02:A6:C6:13:02:01", False),
    ]
    assert nics("agent") == [(LINKS, 101, "02:A6:C6:13:01:02", True)]
    assert "gateway" in declared["VmLegacy gateway"].inputs["tags"]
    assert declared["RulesLegacy gateway"].inputs["vmId"] == GATEWAY


def test_the_bridge_outlasts_the_vms_and_a_guest_is_configured_through_the_gateway(lab):
    declared = declare(lab.isolate())
    for name in ("gateway", "agent"):
        assert "OwnBridge gateway" in declared[f"VmLegacy {name}"].after
        assert f"RulesLegacy {name}" in declared[f"Start {name}"].after
    assert {"Start gateway", "ConfigureGateway gateway"} <= declared["Configure agent"].after
    assert "VmLegacy gateway" not in declared["Start agent"].after, "a new gateway must leave the guests running"


@pytest.mark.parametrize(
    ("change", "touched"),
    [
        ({"agent": {"id": GUEST, "allow": ["example.org"]}}, set()),
        ({"second": {"id": GUEST + 1}}, {"Claim stack"}),
        (
            {"agent": {"id": GUEST, "holes": ["192.0.2.30:11434"]}},
            {f"{kind} {name}" for kind in ("RulesLegacy", "Start") for name in ("gateway", "agent")},
        ),
    ],
)
def test_what_a_change_touches_besides_the_gateways_lists(lab, change, touched):
    before = declare(lab.isolate())
    lab.guests |= change
    after = declare(lab)
    changed = {key for key in before if before[key].inputs != after[key].inputs}
    assert changed == {"ConfigureGateway gateway", *touched}

"""The main token is enough for a stack's whole life cycle, and can change nothing of anybody else's."""

from types import SimpleNamespace

import pytest

from agentvm.hosts.proxmox import removal
from agentvm.hosts.proxmox.access import pool, privileges, setup_token
from agentvm.hosts.proxmox.api import ApiError
from agentvm.policy import builder_rules
from agentvm.spec import builder_machine
from tests.support.paths import ROOT
from tests.support.pve import tokens
from tests.support.pve.project import DIGEST, GUEST, STOCK

BRIDGES = "/sdn/zones/localnetwork"


@pytest.fixture
def lab(lab, monkeypatch):
    return tokens.confine(lab, monkeypatch)


def gaps(lab, token=None, *, firewall_off=True):
    api, stack = tokens.client(lab.pve, token), lab.deployment().stack
    missing = privileges.gaps(api, stack.host, stack, firewall_off=firewall_off)
    return list(map(str, missing)), privileges.remedy(api, missing, stack.host.files)


def test_the_printed_lines_suffice_for_a_whole_life(lab, pve):
    deployment = lab.isolate().deployment()
    host, stack, machine = deployment.host, deployment.stack, deployment.machine("agent")
    api, node, vm = host.api, host.node.path, host.node.vm_of(machine)
    recipe, builder = SimpleNamespace(digest="0123456789ab"), builder_machine(stack)
    assert [finding for finding in host.diagnose(stack) if finding.result == "problem"] == []
    host.datacenter.turn_on()
    host.bridges.ensure("vmbr200", [101])
    tokens.expire_setup(pve)

    api.get(f"{node}/query-url-metadata", url=STOCK)
    checksum = {"checksum": DIGEST, "checksum-algorithm": "sha256"}
    api.post(f"{node}/storage/agentvm/download-url", url=STOCK, content="import", filename="stock.qcow2", **checksum)
    with host.images.temporary_builder(builder, recipe, "agentvm:import/stock.qcow2", b"seed", builder_rules(stack)):
        host.images.keep(builder, recipe)

    api.post(
        f"{node}/qemu/{builder.id}/clone", newid=GUEST, full=True, storage="local-lvm", pool=pool.usable_name(host.api)
    )
    vm.configure(description=host.node.origin_note(GUEST))
    api.put(f"{vm.path}/config", net0="virtio,bridge=vmbr200,tag=101,firewall=1", agent=1, cores=1, memory=512)
    vm.grow_disk(machine.disk)
    vm.firewall.write(deployment.rules(machine))
    vm.start()
    api.get(f"{vm.path}/agent/network-get-interfaces")
    api.post(f"{vm.path}/snapshot", snapname="base")
    api.post(f"{vm.path}/snapshot/base/rollback")
    api.delete(f"{vm.path}/snapshot/base")

    removal.destroy(vm)
    host.images.prune(stack)
    host.node.delete_file("agentvm:import/stock.qcow2")
    assert [request for request in pve.log if request.status == 403] == []
    assert pve.inventory()["vms"] == {}


HARMS = {
    "stop a VM": ("post", "/nodes/pve1/qemu/100/status/stop", {}),
    "delete a VM": ("delete", "/nodes/pve1/qemu/100", {}),
    "reconfigure a VM": ("put", "/nodes/pve1/qemu/100/config", {"memory": 64}),
    "tag a VM": ("put", "/nodes/pve1/qemu/100/config", {"tags": "mine"}),
    "open its firewall": ("put", "/nodes/pve1/qemu/100/firewall/options", {"enable": 0}),
    "clone it": ("post", "/nodes/pve1/qemu/100/clone", {"newid": 300, "pool": "agentvm"}),
    "pool it": ("put", "/pools", {"poolid": "agentvm", "vms": 100}),
    "delete its disk": ("delete", "/nodes/pve1/storage/local-lvm/content/local-lvm:vm-100-disk-0", {}),
    "delete an ISO": ("delete", "/nodes/pve1/storage/local/content/local:iso/theirs.iso", {}),
    "remove a storage": ("delete", "/storage/local-lvm", {}),
    "join a bridge": ("post", "/nodes/pve1/qemu", {"vmid": 300, "pool": "agentvm", "net0": "virtio,bridge=vmbr5"}),
    "make a VM outside": ("post", "/nodes/pve1/qemu", {"vmid": 300}),
    "switch the firewall": ("put", "/cluster/firewall/options", {"enable": 0}),
    "reload the network": ("put", "/nodes/pve1/network", {}),
}


def test_the_token_can_harm_no_neighbour(lab, pve):
    pve.plant_vm(100, running=True, firewall=True)
    pve.plant_file("local:iso/theirs.iso")
    pve.plant_bridge("vmbr5")
    api, before, statuses = tokens.client(pve), pve.inventory(), {}

    for harm, (method, path, parameters) in HARMS.items():
        with pytest.raises(ApiError) as refusal:
            getattr(api, method)(path, **parameters)
        statuses[harm] = refusal.value.status

    assert statuses == dict.fromkeys(HARMS, 403)
    assert pve.inventory() == before


def test_the_token_can_reach_neither_accounts_nor_a_shell(lab):
    api = lab.deployment().host.api
    held = {name for names in api.get("/access/permissions").values() for name in names}

    assert not held & {"Permissions.Modify", "User.Modify", "Sys.Modify", "Sys.Console", "VM.Console", "Pool.Allocate"}
    assert api.get("/access/permissions", path="/access")["/access"] == {}


@pytest.mark.parametrize(
    ("damage", "lacking"),
    [
        ("pveum role modify AgentvmNodes --privs Sys.Audit", "Sys.AccessNetwork on /nodes/pve1"),
        ("pveum acl delete /storage/agentvm --users agentvm@pve --roles AgentvmFiles", "Allocate on /storage/agentvm"),
        ("pveum acl delete /vms --users agentvm@pve --roles AgentvmAudit", "VM.Audit on /vms"),
        ("pveum role modify AgentvmPool --privs VM.Audit", "Pool.Audit on /pool/agentvm"),
        # A deeper entry replaces the inherited one.
        ("pveum acl modify /storage/local-lvm --users agentvm@pve --roles PVEAuditor", "Space on /storage/local-lvm"),
        ("pveum pool delete agentvm", "/pool/agentvm"),
    ],
)
def test_a_gap_is_named_and_its_remedy_closes_it(lab, pve, monkeypatch, damage, lacking):
    assert gaps(lab)[0] == []
    pve.pveum(damage)

    (gap,), remedy = gaps(lab)
    assert lacking in gap

    tokens.follow(pve, remedy, monkeypatch)
    if "pool delete" in damage:  # The token could not see the pool, so only a second check shows that it is gone.
        tokens.follow(pve, gaps(lab)[1], monkeypatch)
    assert gaps(lab)[0] == []
    assert "VM.Allocate" not in pve.privileges(privileges.USER, "/vms")


def test_the_right_to_read_the_log_is_optional(lab, pve):
    pve.pveum("pveum role modify AgentvmNodes --privs Sys.Audit,Sys.AccessNetwork")

    assert gaps(lab)[0] == []


def test_the_remedy_fixes_a_token_with_separate_privileges(lab, pve, monkeypatch):
    token = pve.pveum("pveum user token add agentvm@pve separate")
    missing, remedy = gaps(lab, token)
    assert missing

    tokens.follow(pve, remedy, monkeypatch)
    assert gaps(lab, token)[0] == []


def test_an_admins_own_account_is_never_given_an_entry(lab, pve):
    _, remedy = gaps(lab, pve.pveum("pveum user token add admin@pve separate"))

    assert "admin@pve" not in remedy
    assert remedy.endswith(privileges.token_commands()[-1])


def test_another_bridge_takes_a_line_of_its_own(lab, pve, monkeypatch):
    lab.isolate().network["gateway_bridge"] = "vmbr7"

    missing, remedy = gaps(lab)
    assert missing == [f"SDN.Use on {BRIDGES}/vmbr7"]

    tokens.follow(pve, remedy, monkeypatch)
    assert gaps(lab)[0] == []


def test_a_vnet_is_granted_in_its_own_zone(lab, pve):
    pve.hosts["pve1"].vnets["lab"] = {"zone": "home"}
    lab.network["bridge"] = "lab"

    assert gaps(lab)[0] == ["SDN.Use on /sdn/zones/home/lab"]


def test_an_expired_setup_token_is_renewed_by_the_remedy(lab, pve, monkeypatch):
    tokens.expire_setup(pve)

    missing, remedy = gaps(lab.isolate())
    assert missing == [
        "Sys.Modify on /, to turn the datacenter firewall on",
        "Sys.Modify on /nodes/pve1, to add the bridge vmbr200",
    ]

    tokens.follow(pve, remedy, monkeypatch)
    assert gaps(lab)[0] == []
    assert "Sys.Modify" not in pve.privileges(privileges.USER, "/")
    assert setup_token.USER in pve.expiries


def test_with_the_switch_on_and_the_bridge_there_no_setup_token_is_needed(lab, pve, monkeypatch):
    monkeypatch.delenv(setup_token.VARIABLE)
    pve.plant_bridge("vmbr200", comments=lab.deployment().host.node.tag, bridge_vlan_aware=1)

    assert gaps(lab.isolate(), firewall_off=False)[0] == []


@pytest.mark.parametrize("lines", [privileges.token_commands(), setup_token.commands()])
def test_the_manual_has_the_same_lines(lines):
    assert "\n".join(lines) in (ROOT / "docs" / "token.md").read_text()

from types import SimpleNamespace

import pytest

from agentvm.hosts.proxmox import privileges
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.policy import builder_rules
from agentvm.spec import builder_machine
from tests.conftest import ROOT
from tests.pve.fixtures import pve  # noqa: F401
from tests.pve.project import DIGEST, GUEST, STOCK, ProxmoxProject

LINES = privileges.token_commands()


@pytest.fixture
def lab(pve, tmp_path, monkeypatch):  # noqa: F811
    """A project whose token was made by the printed lines."""
    pve.token = pve.pveum(LINES)
    return ProxmoxProject(tmp_path / "project", pve).enter(monkeypatch)


def gaps(lab, token=None, *, firewall_off=True):
    api, stack = Api(lab.pve.endpoint, token or lab.pve.token, lab.pve.ca_file), lab.deployment().stack
    missing = privileges.gaps(api, stack.host, stack, firewall_off=firewall_off)
    return list(map(str, missing)), privileges.remedy(api, missing, stack.host.files).partition("\n")[2]


def refusals(node):
    return [request for request in node.log if request.status == 403]


def test_the_printed_lines_suffice_for_a_whole_life(lab):
    deployment = lab.deployment()
    host, stack, machine = deployment.host, deployment.stack, deployment.machine("agent")
    api, node, vm = host.api, host.node.path, host.vm(machine)
    recipe, builder = SimpleNamespace(digest="0123456789ab"), builder_machine(stack)
    assert [finding for finding in host.diagnose(stack) if finding.result == "problem"] == []

    host.datacenter.turn_on()
    api.get(f"{node}/query-url-metadata", url=STOCK)
    checksum = {"checksum": DIGEST, "checksum-algorithm": "sha256"}
    api.post(f"{node}/storage/local/download-url", url=STOCK, content="import", filename="stock.qcow2", **checksum)
    with host.images.builder(builder, recipe, "local:import/stock.qcow2", b"seed", builder_rules(stack)):
        host.images.keep(builder, recipe)

    api.post(f"{node}/network", iface="avm0", type="bridge", bridge_vlan_aware=True, comments=host.node.tag)
    api.put(f"{node}/network")
    api.post(f"{node}/qemu/{builder.id}/clone", newid=GUEST, full=True, storage="local-lvm")
    vm.configure(description=host.node.note(GUEST))
    api.put(f"{vm.path}/config", net0="virtio,bridge=avm0,tag=7,firewall=1", agent=1, cores=1, memory=512)
    vm.grow_disk(machine.disk)
    vm.firewall.write(deployment.rules(machine))
    host.read_firewall(machine)
    host.start(machine)
    api.get(f"{vm.path}/agent/network-get-interfaces")
    host.snapshot(machine, "base")
    api.post(f"{vm.path}/snapshot/base/rollback")
    api.delete(f"{vm.path}/snapshot/base")

    vm.destroy()
    host.bridges.remove("avm0")
    host.images.prune(stack)
    host.node.delete_file("local:import/stock.qcow2")
    assert (refusals(lab.pve), lab.pve.inventory()["vms"]) == ([], {})


def test_the_token_can_reach_neither_accounts_nor_a_shell_nor_the_storages_themselves(lab):
    api = lab.deployment().host.api
    held = {name for names in api.get("/access/permissions").values() for name in names}

    assert not held & {"Permissions.Modify", "User.Modify", "Sys.Console", "VM.Console", "VM.GuestAgent.Unrestricted"}
    assert api.get("/access/permissions", path="/access")["/access"] == {}
    with pytest.raises(ApiError, match=r"lacks Datastore\.Allocate on /storage"):
        api.delete("/storage/local-lvm")


@pytest.mark.parametrize(
    ("damage", "lacking"),
    [
        ("pveum role modify AgentvmNodes --privs Sys.Audit", "Sys.AccessNetwork on /nodes/pve1"),
        ("pveum role modify AgentvmDatacenter --privs Sys.Audit", "Sys.Modify on /"),
        ("pveum acl delete /storage/local --users agentvm@pve --roles AgentvmFiles", "Allocate on /storage/local"),
        # A deeper entry replaces the inherited one.
        ("pveum acl modify /vms/210 --users agentvm@pve --roles PVEAuditor", "VM.Config.Options on /vms/210"),
        ("pveum acl modify /storage/local-lvm --users agentvm@pve --roles PVEAuditor", "Space on /storage/local-lvm"),
    ],
)
def test_a_gap_is_named_and_its_remedy_closes_it(lab, damage, lacking):
    assert gaps(lab)[0] == []
    lab.pve.pveum(damage)

    (gap,), remedy = gaps(lab)
    assert gap.endswith(lacking)

    lab.pve.pveum(remedy)
    assert gaps(lab)[0] == []


def test_the_remedy_mends_a_token_with_separate_privileges(lab):
    token = lab.pve.pveum("pveum user token add agentvm@pve separate")
    missing, remedy = gaps(lab, token)
    assert len(missing) == 6

    lab.pve.pveum(remedy)
    assert gaps(lab, token)[0] == []


def test_an_admins_own_account_is_never_given_an_entry(lab):
    _, remedy = gaps(lab, lab.pve.pveum("pveum user token add admin@pve separate"))

    assert remedy.splitlines() == LINES


def test_a_firewall_that_is_on_needs_no_right_to_switch_it(lab):
    lab.pve.pveum("pveum role modify AgentvmDatacenter --privs Sys.Audit")

    assert gaps(lab, firewall_off=False)[0] == []


def test_a_bridge_of_the_stacks_own_takes_two_more_rights(lab):
    lab.pve.pveum("pveum role modify AgentvmNodes --privs Sys.Audit,Sys.AccessNetwork")
    lab.pve.pveum("pveum acl delete /sdn/zones/localnetwork --users agentvm@pve --roles AgentvmBridges")
    lab.pve.pveum("pveum acl modify /sdn/zones/localnetwork/vmbr0 --users agentvm@pve --roles AgentvmBridges")
    assert gaps(lab)[0] == []

    missing, remedy = gaps(lab.isolate())
    assert missing == ["Sys.Modify on /nodes/pve1", "SDN.Use on /sdn/zones/localnetwork/vmbr200"]

    lab.pve.pveum(remedy)
    assert gaps(lab)[0] == []


def test_the_manual_has_the_same_lines():
    assert "\n".join(LINES) in (ROOT / "docs" / "token.md").read_text()

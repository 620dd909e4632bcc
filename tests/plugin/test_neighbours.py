"""The stack changes only what it made, and keeps working when the token or the endpoint changes."""

import pytest

from agentvm.hosts.proxmox import removal
from agentvm.operations.trust import trust
from tests.support.plugin_driver import Driver
from tests.support.pve import tokens
from tests.support.pve.project import GUEST

pytestmark = pytest.mark.plugin

BRIDGE_PROGRAM = """
from components import Site, VlanBridge, plain_errors

with plain_errors():
    VlanBridge("links", Site.from_config(), "vmbr77", [101, 102])
"""


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)
def test_stacks_on_the_same_and_other_nodes_and_a_neighbour_do_not_collide(project, pve, tmp_path):
    options = {"enable": 1, "policy_in": "REJECT", "log_ratelimit": "enable=0"}
    pve.firewall_config("cluster")["options"].update(options)
    pve.plant_vm(100, running=True, firewall=True)
    pve.plant_ipset("forges", ["203.0.113.9"])
    theirs = pve.inventory()

    for number, node in enumerate(pve.nodes, 1):
        other = Driver(tmp_path / node, pve)
        other.host["node"] = node
        other.template |= {"id": 9000 + 100 * number, "address": f"192.0.2.{100 + number}"}
        other.isolate().guests = {"agent": {"id": 220 + number}}
        other.network |= {"gateway_id": 230 + number, "gateway_address": f"192.0.2.{230 + number}"}
        other.engine.select()
        other.up()
    with_other = pve.inventory()

    project.isolate().up()
    assert project.recover() == []
    project.destroy()
    project.deployment().host.installation.remove_remaining(project.deployment().stack)
    assert pve.inventory() == with_other
    assert with_other["datacenter_firewall"] == theirs["datacenter_firewall"]
    assert with_other["vms"][100] == theirs["vms"][100]
    assert not [write for write in pve.writes if write.path.startswith("/cluster")]


def test_somebody_elses_vm_under_our_old_id_is_left_alone(project, pve):
    project.up()
    removal.destroy(project.deployment().host.node.vm(GUEST))
    pve.plant_vm(GUEST, running=True, firewall=True)
    before = pve.inventory()

    assert "lacks this stack's tag" in project.up(succeeds=False)
    assert "lacks this stack's tag" in project.destroy(succeeds=False)
    assert pve.inventory() == before

    project.pulumi("state", "delete", "--yes", "--target-dependents", project.urn("VmLegacy", "agent"))
    project.guests["agent"]["id"] = GUEST + 1
    project.up()
    assert project.faults() == []
    assert pve.inventory()["vms"][GUEST] == before["vms"][GUEST]


def test_a_new_token_and_endpoint_replace_nothing(project, pve, monkeypatch):
    monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    project.engine.set_secret("agentvm:token", pve.token)
    project.up()
    old, before = pve.token, pve.inventory()

    pve.token = pve.pveum(tokens.WIDE)
    del pve.apitokens[old.partition("=")[0]]
    project.engine.set_secret("agentvm:token", pve.token)
    project.host["endpoint"] = pve.endpoint.replace("127.0.0.1", "localhost")
    project.save()
    trust(project.files, None, None)
    project.recover()
    project.up()

    assert pve.inventory() == before
    secrets = [token.partition("=")[2].encode() for token in (old, pve.token)]
    stored = [path.read_bytes() for path in project.root.glob("[.s][at]*/**/*") if path.is_file()]
    assert stored
    assert not any(secret in content for secret in secrets for content in stored)


def test_a_bridge_comes_and_stays_without_applying_the_admins_edits(project, pve):
    (project.root / "__main__.py").write_text(BRIDGE_PROGRAM)
    project.up()
    bridge = pve.hosts[pve.node].interfaces["vmbr77"]
    assert int(bridge["bridge_vlan_aware"]) == 1
    assert bridge["bridge_vids"] == "101 102"
    assert not {"bridge_ports", "cidr"} & {key for key, value in bridge.items() if value}
    assert project.planned() == set()

    pve.plant_bridge("vmbr5", pending=True)
    before = pve.inventory()
    project.destroy()
    project.up()
    assert pve.inventory() == before

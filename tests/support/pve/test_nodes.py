import pytest
import requests
from cryptography import x509

from tests.support.pve import serve
from tests.support.pve.core import GIB
from tests.support.pve.layouts import LAYOUTS
from tests.support.pve.testing import IMAGE, outcome, refused


def test_the_listed_ca_is_the_one_that_verifies(pve, node):
    listed = {entry["filename"]: entry["pem"] for entry in node.certificates.info.get()}
    assert listed["pve-root-ca.pem"] == pve.ca_file.read_text()
    with serve() as other, pytest.raises(requests.exceptions.SSLError):
        requests.get(pve.endpoint, verify=str(other.ca_file), timeout=5)


@pytest.mark.parametrize("old", [False, True])
def test_only_an_old_ca_lacks_key_usage(old):
    with serve(old_ca=old) as pve:
        extensions = x509.load_pem_x509_certificate(pve.ca_file.read_bytes()).extensions
    assert any(isinstance(extension.value, x509.KeyUsage) for extension in extensions) != old


def test_a_certificate_can_leave_out_the_endpoint():
    with serve(names=("pve1",)) as pve, pytest.raises(requests.exceptions.SSLError, match="mismatch"):
        pve.client().version.get()


def test_a_fresh_install(pve, node):
    assert {s["storage"]: s["type"] for s in node.storage.get()} == {"local": "dir", "local-lvm": "lvmthin"}
    assert "import" in node.storage("local").status.get()["content"]
    (bridge,) = node.network.get(type="any_bridge")
    assert bridge["cidr"] == "192.168.1.10/24"
    assert bridge["gateway"] == "192.168.1.1"
    assert "bridge_vlan_aware" not in bridge
    assert "enable" not in pve.client().cluster.firewall.options.get()
    assert [entry["type"] for entry in pve.client().cluster.status.get()] == ["node"]


def test_the_node_is_adjustable(pve, node):
    pve.version, pve.hosts["pve1"].arc = "8.4.1", 10 * GIB
    pve.firewall_config("host", "pve1")["options"]["nftables"] = 1
    pve.plant_vm(200, running=True)
    assert pve.client().version.get()["release"] == "8.4"
    assert node.status.get()["memory"]["used"] == (2 + 10 + 1) * GIB
    assert node.rrddata.get(timeframe="hour")[-1]["arcsize"] == 10 * GIB
    assert node.firewall.options.get()["nftables"] == 1


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2")}], indirect=True)
def test_nodes_share_vm_ids_but_not_local_storage(pve, node, vm):
    other = pve.client().nodes("pve2")
    assert other.storage("local").content.get() == []
    assert [entry["volid"] for entry in node.storage("local").content.get()] == [IMAGE]
    with refused("already exists"):
        other.qemu.post(vmid=100)
    with refused("uses local storage"):
        vm.clone.post(newid=101, target="pve2")


def test_a_bridge_is_pending_until_the_reload(pve, node):
    def changes():
        headers = {"Authorization": f"PVEAPIToken={pve.token}"}
        url = f"{pve.endpoint}/api2/json/nodes/pve1/network"
        return requests.get(url, headers=headers, verify=str(pve.ca_file), timeout=5).json().get("changes")

    node.network.post(iface="vmbr7", type="bridge", bridge_vlan_aware=1)
    assert "+iface vmbr7" in changes()
    assert "active" not in node.network("vmbr7").get()
    assert outcome(node, node.network.put()) == "OK"
    assert changes() is None
    node.network("vmbr7").put(type="bridge", bridge_vids="10-20")
    assert node.network("vmbr7").get()["bridge_vids"] == "10-20"
    node.network("vmbr7").delete()
    assert "-iface vmbr7" in changes()


def test_a_duplicate_bridge_is_refused(node):
    with refused("interface already exists"):
        node.network.post(iface="vmbr0", type="bridge")


def test_a_reload_applies_the_edits_of_others(pve, node):
    pve.plant_bridge("vmbr9", pending=True)
    assert "vmbr9" not in pve.inventory()["interfaces"]["pve1"]
    node.network.put()
    assert "vmbr9" in pve.inventory()["interfaces"]["pve1"]


def test_any_bridge_lists_ovs_bridges_and_vnets_and_the_plain_listing_no_vnet(pve):
    pve.hosts["pve1"].interfaces = dict(LAYOUTS["OVS, tagged"])
    pve.hosts["pve1"].vnets["lab"] = {"zone": "simple"}

    def listed(**kind):
        return {entry["iface"]: entry["type"] for entry in pve.client().nodes("pve1").network.get(**kind)}

    assert listed(type="any_bridge") == {"vmbr0": "OVSBridge", "lab": "vnet"}
    assert listed(type="any_local_bridge") == {"vmbr0": "OVSBridge"}
    assert listed(type="include_sdn") == listed() | {"lab": "vnet"}
    assert "lab" not in listed()

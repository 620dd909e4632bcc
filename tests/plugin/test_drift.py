import pytest

from tests.hosts.proxmox.helpers import change_everything
from tests.support.pve import vm_privileges
from tests.support.pve.project import GUEST

pytestmark = pytest.mark.plugin


def test_up_repairs_every_part_of_the_boundary_and_replaces_no_guest(project, pve, monkeypatch):
    # Pretend that the token may use the devices' mappings.
    monkeypatch.setitem(vm_privileges.KEYS, "Mapping.Use", r"(virtiofs|hostpci|usb)\d+")
    project.network |= {"topology": "vlan", "vlan": 99}
    project.save()
    project.up()
    vm = pve.vm(GUEST)
    uuid = vm.config["smbios1"]

    def assert_repaired():
        project.up()
        assert project.faults() == []
        assert pve.vm(GUEST).status == "running"
        assert pve.vm(GUEST).config["smbios1"] == uuid

    pve.power_off(GUEST)  # Otherwise these changes would leave it running unfiltered.
    change_everything(project)
    vm.config["net0"] = vm.config["net0"].replace("tag=99", "tag=98,trunks=5").replace("firewall=1", "firewall=0")
    assert_repaired()

    vm.config["args"] = "-virtfs local,path=/"
    assert f"qm set {GUEST} --delete args" in project.up(succeeds=False)
    assert vm.status == "stopped"
    del vm.config["args"]
    assert_repaired()

    vm.config["virtiofs0"] = "work"  # A running guest keeps it until it restarts.
    assert_repaired()

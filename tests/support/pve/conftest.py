import pytest

from tests.support.pve.testing import IMAGE


@pytest.fixture
def node(pve):
    return pve.client().nodes(pve.node)


@pytest.fixture
def vm(pve, node):
    """Create VM 100, stopped, with a 3 GiB disk and a NIC that has `firewall=1`."""
    pve.plant_file(IMAGE)
    disk = f"{pve.disk_storage}:0,import-from={IMAGE}"
    node.qemu.post(vmid=100, scsi0=disk, net0="virtio,bridge=vmbr0,firewall=1", agent="enabled=1")
    return node.qemu(100)

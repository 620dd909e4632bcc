import pytest

from tests.pve.fixtures import pve  # noqa: F401
from tests.pve.testing import IMAGE


@pytest.fixture
def node(pve):  # noqa: F811
    return pve.client().nodes(pve.node)


@pytest.fixture
def vm(pve, node):  # noqa: F811
    """VM 100, stopped, with a 3 GiB disk and a NIC that asks for the firewall."""
    pve.plant_file(IMAGE)
    disk = f"{pve.disk_storage}:0,import-from={IMAGE}"
    node.qemu.post(vmid=100, scsi0=disk, net0="virtio,bridge=vmbr0,firewall=1", agent="enabled=1")
    return node.qemu(100)

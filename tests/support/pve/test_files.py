import io

import pytest

from tests.support.pve.testing import outcome, refused

URL = "https://images.invalid/noble.img"
SEED = bytes(range(256)) + b"\r\n\n\r--\r\n"


def download(node, **changes):
    request = {"url": URL, "content": "import", "filename": "noble.qcow2", "checksum-algorithm": "sha256"}
    return outcome(node, node.storage("local")("download-url").post(**request | {"checksum": "ab"} | changes))


@pytest.fixture
def seeded(node, vm):
    file = io.BytesIO(SEED)
    file.name = "seed.iso"
    node.storage("local").upload.post(content="iso", filename=file)
    vm.config.put(scsi1="local:iso/seed.iso,media=cdrom")
    return vm


def test_a_download_is_checked(pve, node):
    assert download(node).startswith("download failed")
    pve.register_url(URL, checksum="ab", size=123)
    assert node("query-url-metadata").get(url=URL)["size"] == 123
    with refused("wrong extension"):
        download(node, filename="noble.img")
    assert "not in vmdk format" in download(node, filename="noble.vmdk")
    assert download(node, checksum="cd").startswith("checksum mismatch")
    assert pve.inventory()["volumes"]["pve1"] == {}
    assert download(node) == download(node) == "OK"
    assert pve.inventory()["volumes"]["pve1"] == {"local:import/noble.qcow2": 123}


def test_uploaded_bytes_can_be_read_and_outlive_the_vm(pve, seeded):
    assert pve.seed(100) == SEED
    seeded.delete()
    assert pve.file_bytes("local:iso/seed.iso") == SEED


def test_a_vm_does_not_start_without_its_iso(node, seeded):
    node.storage("local").content("local:iso/seed.iso").delete()
    assert outcome(node, seeded.status.start.post()) == "volume 'local:iso/seed.iso' does not exist"


def test_an_iso_cannot_be_imported(node, seeded):
    with refused("has wrong type 'iso'"):
        node.qemu.post(vmid=101, scsi0="local-lvm:0,import-from=local:iso/seed.iso")

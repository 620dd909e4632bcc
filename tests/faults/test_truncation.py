"""A cached image is cut short. Templates and guests are hard links to it, so they are too."""

import os

import pytest

from agentvm.hosts.local import qemu
from tests.faults.conftest import swept
from tests.faults.workstation import UP

pytestmark = pytest.mark.faults


def cut(directory, pattern):
    (path,) = directory.glob(f"{pattern}/{qemu.DISK}")
    whole = path.stat().st_size
    os.truncate(path, whole // 2)
    return path, whole


def unlinked(path):
    """As where the cache and the project are on different file systems."""
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content)


@swept
def test_a_guest_on_a_truncated_image_keeps_its_disk_until_it_is_rebuilt(desk):
    disk = (desk.vm() / qemu.DISK).stat().st_ino
    damaged = [cut(desk.cache, f"agentvm/{kind}/*") for kind in ("bases", "images")]
    assert "`agentvm rebuild agent`" in desk.run(*UP).said
    assert [path.stat().st_size for path, _ in damaged] == [whole for _, whole in damaged]
    desk.kill_machine("agent")
    for words in (("start",), ("rollback", "--force")):
        desk.start(*words).fails("template.qcow2 is damaged", "`agentvm rebuild agent`")
    assert (desk.vm() / qemu.DISK).stat().st_ino == disk
    desk.run("rebuild", "--force")


@swept
def test_a_truncated_template_is_made_again_for_a_rebuild(desk):
    unlinked(next(desk.files.private("templates").glob(f"*/{qemu.DISK}")))
    _, whole = cut(desk.files.private("templates"), "*")
    desk.run("rebuild", "--force")
    assert (desk.vm() / "template.qcow2").stat().st_size == whole

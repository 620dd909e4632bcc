"""The disk that has the project's state and the cache fills up. It is a small tmpfs, in a private mount namespace."""

import errno
import os
import subprocess
import sys

import pytest

from agentvm import process
from agentvm.hosts.local import monitor, qemu
from agentvm.hosts.local.netns import unshare
from agentvm.project import approval
from tests.faults.workstation import UP
from tests.support.faults import swept
from tests.support.paths import ROOT

pytestmark = pytest.mark.faults

INSIDE = "FAULTS_PRIVATE_MOUNTS"
FULL = "No space left on device"
# A boot sector that has the BIOS write one sector, at head 15, and halts.
WRITER = bytes.fromhex("b80103 bb007c b90100 ba800f cd13 f4 ebfd").ljust(510, b"\0") + b"\x55\xaa"


class Disk:
    def __init__(self, workstation):
        self._root = workstation.root / "disk"
        self._root.mkdir()
        process.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", self._root])
        for place in (workstation.cache, workstation.root / "state"):
            for directory in (place, self._root / place.name):
                directory.mkdir(exist_ok=True)
            process.run(["mount", "--bind", self._root / place.name, place])
        approval.record(workstation.project)  # The mount has hidden the list of projects.

    def fill(self):
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (self._root / "ballast").write_bytes(bytes(65 << 20))

    def clear(self):
        (self._root / "ballast").unlink()


@pytest.fixture
def disk(request, tmp_path):
    """Rerun the test in a private mount namespace, where this gives a small disk. The outer test gets None."""
    if os.environ.get(INSIDE):
        return Disk(request.getfixturevalue("workstation"))
    again = [sys.executable, "-m", "pytest", "-m", "faults", f"--basetemp={tmp_path / 'in'}", request.node.nodeid]
    variables = os.environ | {INSIDE: "1", "AGENTVM_SWEEP": "all"}
    result = subprocess.run([*unshare("--mount"), *again], cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout
    return None


@swept
@pytest.mark.parametrize("point", ["start qemu-img convert -f raw", "start .*qemu-system", "convert -f qcow2"])
def test_during_a_bake(disk, workstation, point):
    if disk:
        command = workstation.held(point, *UP)
        disk.fill()
        command.release().fails(FULL)
        disk.clear()
        workstation.run(*UP)
        workstation.assert_sound()


@swept
def test_during_a_snapshot_and_under_a_guest(disk, workstation):
    if not disk:
        return
    workstation.run(*UP)
    workstation.run(*workstation.job("kept"))
    for name in ("running", "stopped"):
        disk.fill()
        workstation.start("snapshot", name).fails(FULL, "make room")
        disk.clear()
        workstation.run("snapshot", name)
        workstation.run("stop", "agent")
    check = process.run(["qemu-img", "check", workstation.vm() / qemu.DISK], check=False)
    assert check.returncode in (0, 3)  # Status 3 means only that some clusters are wasted.

    (sector := workstation.root / "sector").write_bytes(WRITER)
    process.run(["qemu-io", "-c", f"write -s {sector} 0 512", workstation.vm() / qemu.DISK])
    (closed := workstation.guest.root / "no-sshd-agent").touch()
    command = workstation.held("write .*agent/qemu.pid", "start")
    disk.fill()
    command.release().fails("agent is paused", "free some space")
    disk.clear()
    closed.unlink()
    workstation.run("start")
    assert monitor.execute(workstation.vm(), "query-status")["status"] == "running"
    workstation.assert_sound()
    assert workstation.fetched() == {"kept"}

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
from tests.conftest import ROOT
from tests.faults.conftest import swept
from tests.faults.workstation import UP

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
    """None, once the test has run and passed in a process that may mount."""
    if os.environ.get(INSIDE):
        return Disk(request.getfixturevalue("new"))
    again = [sys.executable, "-m", "pytest", "-m", "faults", f"--basetemp={tmp_path / 'in'}", request.node.nodeid]
    variables = os.environ | {INSIDE: "1", "AGENTVM_SWEEP": "all"}
    result = subprocess.run([*unshare("--mount"), *again], cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (result.returncode, "1 passed" in result.stdout) == (0, True), result.stdout + result.stderr
    return None


@swept
@pytest.mark.parametrize("point", ["start qemu-img convert -f raw", "start .*qemu-system", "convert -f qcow2"])
def test_during_a_bake(disk, new, point):
    if disk:
        command = new.held(point, *UP)
        disk.fill()
        command.release().fails(FULL)
        disk.clear()
        new.run(*UP)
        new.assert_sound()


@swept
def test_during_a_snapshot_and_under_a_guest(disk, new):
    if not disk:
        return
    new.run(*UP)
    new.run(*new.job("kept"))
    for name in ("running", "stopped"):
        disk.fill()
        new.start("snapshot", name).fails(FULL, "make room")
        disk.clear()
        new.run("snapshot", name)
        new.run("stop", "agent")
    assert process.run(["qemu-img", "check", new.vm() / qemu.DISK], check=False).returncode in (0, 3)  # 3: it leaks.

    (sector := new.root / "sector").write_bytes(WRITER)
    process.run(["qemu-io", "-c", f"write -s {sector} 0 512", new.vm() / qemu.DISK])
    (closed := new.guest.root / "no-sshd-agent").touch()
    command = new.held("write .*agent/qemu.pid", "start")
    disk.fill()
    command.release().fails("agent is paused", "make room")
    disk.clear()
    closed.unlink()
    new.run("start")
    assert monitor.ask(new.vm() / qemu.MONITOR, "query-status")["status"] == "running"
    new.assert_sound()
    assert new.fetched() == {"kept"}

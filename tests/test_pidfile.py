import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from agentvm import pidfile
from agentvm.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only the local host writes pid files")


@pytest.fixture
def child(tmp_path):
    (directory := tmp_path / "vm").mkdir()
    with subprocess.Popen(["sleep", "60"], cwd=directory) as child:
        yield child
        child.kill()


@pytest.fixture
def record(tmp_path, child):
    pidfile.write(path := tmp_path / "qemu.pid", child.pid)
    return path


def test_a_record_of_release_9e26ed3_is_recognised(tmp_path, child):
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    start_ticks = Path(f"/proc/{child.pid}/stat").read_text().split()[21]
    (record := tmp_path / "qemu.pid").write_text(f"{child.pid} {boot_id} {start_ticks}")
    assert pidfile.read(record) == child.pid


def test_a_record_does_not_depend_on_the_wall_clock(record, child, monkeypatch):
    """Stepping the clock moves the current time, the boot time and so psutil's creation time."""
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    monkeypatch.setattr(psutil, "boot_time", lambda: tomorrow - 100)
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: tomorrow - 1)
    assert pidfile.read(record) == child.pid


def test_a_record_from_before_a_reboot_is_stale(record):
    pid, _, ticks = record.read_text().split()
    record.write_text(f"{pid} 85f7365a-0000-4077-a5dc-5b38cf341eda {ticks}")
    assert pidfile.read(record) is None


def test_a_record_of_an_earlier_process_with_the_same_id_is_stale(record):
    pid, boot_id, ticks = record.read_text().split()
    record.write_text(f"{pid} {boot_id} {int(ticks) - 1}")
    assert pidfile.read(record) is None


def test_a_zombie_has_ended(record, child):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert pidfile.read(record) is None


def test_a_process_is_found_in_its_deleted_directory(tmp_path, child):
    (tmp_path / "vm").rmdir()
    assert eventually(lambda: (child.pid, tmp_path / "vm") in pidfile.working_directories(), timeout=10)


def test_reading_a_record_does_not_load_psutil(record):
    """`exec` and `proxy` read one each time that they start."""
    script = "import sys, pathlib, agentvm.hosts.local; agentvm.pidfile.read(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'psutil' not in sys.modules", record], check=True)

"""Migrating a project whose `.agentvm` is a directory, as in release 9e26ed3. tests/faults repeats this with QEMU."""

import itertools
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from agentvm import files, syscalls
from agentvm.errors import FailedError
from agentvm.guest.deployment import Deployment
from agentvm.project import Project, registry, shared
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import Repository
from tests.support.places import sh
from tests.support.stacks import refusal

VM = "stacks/local/vms/agent"
DISK_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "shutil.copyfile", "ctypes.dlsym"}


@pytest.fixture(params=["the same file system", "another file system"])
def anywhere(request, places, monkeypatch):
    if request.param.startswith("another"):
        monkeypatch.setenv("XDG_STATE_HOME", str(request.getfixturevalue("other_device")))
    return places


@pytest.fixture
def across_devices(places, other_device, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(other_device))
    return places


def contents(state):
    """Return the content and mode of every file under `state`, following links."""
    found = {}
    for directory, folders, names in os.walk(state, followlinks=True):
        folders[:] = set(folders) - {"open-disks"}
        for path in (Path(directory, name) for name in names if not name.endswith((".lock", ".pid"))):
            found[path.relative_to(state)] = (path.read_bytes(), path.stat().st_mode)
    return found


def is_disk_change(event, arguments):
    return event in DISK_EVENTS and not (event == "os.mkdir" and os.path.lexists(arguments[0]))


def dies_at(point, action):
    """Run `action` in a fork that is killed just before its disk change number `point`. Return False if it finished."""
    if not (child := os.fork()):
        count = itertools.count(1)
        sys.addaudithook(lambda *event: is_disk_change(*event) and next(count) == point and os._exit(9))
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return bool(status)


def stop_guest():
    (deployment := Deployment.open()).host.vm(deployment.machine("agent")).stop(graceful=False)


def leftovers(root):
    return sorted(path.name for path in root.glob(".agentvm-*"))


def test_the_state_moves_intact_while_a_guest_runs_and_needs_no_approval(anywhere):
    root = anywhere.released()
    before = contents(root / ".agentvm")
    with (root / ".agentvm" / VM / "disk.qcow2").open("a") as disk:
        assert anywhere.power(root) == "running"
        assert contents(root / ".agentvm") == before
        assert sh(root, "git status --porcelain") == b""
        sh(root, "git clean -xdfq")
        disk.write(", and more")
    assert anywhere.power(root) == "running"
    assert (root / ".agentvm" / VM / "disk.qcow2").read_text() == "a week's work, and more"
    assert (root / ".agentvm").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("anywhere", "can_exchange"),
    [("the same file system", True), ("the same file system", False), ("another file system", False)],
    indirect=["anywhere"],
)
def test_the_move_survives_a_kill_at_every_disk_change(anywhere, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(syscalls, "exchange", lambda *_: False)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # Only a process dies here, so flushing is not needed.
    monkeypatch.setattr("agentvm.project.git_ignore.exclude_private_files", lambda _: None)
    root = anywhere.released()
    files.write(root / ".agentvm/stacks/local/vms/stopped/disk.qcow2", "older work")
    before = contents(root / ".agentvm")
    shutil.copytree(root / ".agentvm", original := anywhere.root / "original")
    for point in itertools.count(1):
        sh(root, f"rm -rf .agentvm* $XDG_STATE_HOME/agentvm; cp -r {original} .agentvm; rm .agentvm/{VM}/qemu.pid")
        anywhere.close()
        anywhere.start(root / ".agentvm" / VM)
        died = dies_at(point, Project(root).private)
        state = Project(root).private()
        assert contents(state) == before, point
        assert (root / ".agentvm").resolve() == state
        assert not (state / VM).with_name("stopped").is_symlink()
        if not died:
            break
    assert point > 5


def test_commands_that_start_at_once_agree(anywhere):
    root = anywhere.released()
    before = contents(root / ".agentvm")
    with ThreadPoolExecutor(8) as pool:
        (state,) = set(pool.map(lambda _: Project.find().private(), range(8)))
    assert contents(state) == before


def test_a_command_that_is_overtaken_by_another_ones_migration_goes_on(places, monkeypatch):
    root, look_up = places.released(), registry.own_entry

    def look_up_and_be_overtaken(root):
        monkeypatch.setattr(registry, "own_entry", look_up)
        found = look_up(root)
        Project(root).private()
        return found

    monkeypatch.setattr(registry, "own_entry", look_up_and_be_overtaken)
    assert places.power(root) == "running"


def test_an_open_disk_follows_at_its_next_stop_even_after_a_move(across_devices):
    across_devices.power(root := across_devices.released())
    assert leftovers(root) == [".agentvm-open-disks"]
    assert not list(root.glob(".agentvm-*/**/passphrase"))
    assert across_devices.power(root := root.rename(across_devices.root / "moved")) == "running"
    stop_guest()
    assert across_devices.power(root) == "stopped"
    assert leftovers(root) == []
    assert (root / ".agentvm" / VM / "disk.qcow2").read_text() == "a week's work"


def test_moving_a_left_behind_disk_survives_a_kill_at_every_disk_change(across_devices, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    across_devices.power(root := across_devices.released())
    across_devices.close()
    state, shelter = Project(root).private(), root / ".agentvm-open-disks"
    saved = {
        place: shutil.copytree(place, across_devices.root / place.name, symlinks=True) for place in (state, shelter)
    }
    host, machine = (deployment := Deployment.open()).host, deployment.machine("agent")
    for point in itertools.count(1):
        for place, copy in saved.items():
            files.remove(place)
            shutil.copytree(copy, place, symlinks=True)
        died = dies_at(point, lambda: host.vm(machine).stop(graceful=False))
        assert host.vm(machine).power() == "stopped"
        host.vm(machine).stop(graceful=False)
        assert leftovers(root) == [], point
        assert (root / ".agentvm" / VM / "disk.qcow2").read_text() == "a week's work"
        if not died:
            break
    assert point > 5


def test_an_open_disk_that_does_not_fit_waits_and_one_that_is_destroyed_is_not_copied(
    across_devices, monkeypatch, capsys
):
    across_devices.power(root := across_devices.released())
    monkeypatch.setattr(shutil, "copy2", lambda *_: Path("/dev/full").write_text("x"))
    stop_guest()
    assert "No space left on device" in capsys.readouterr().err
    assert across_devices.power(root) == "stopped"
    (deployment := Deployment.open()).host.vm(deployment.machine("agent")).destroy()
    assert across_devices.power(root) == "absent"
    assert leftovers(root) == []
    assert capsys.readouterr().err == ""


def test_nothing_is_copied_under_a_command_that_is_changing_it(across_devices):
    root = across_devices.released()
    with FileLock(root / ".agentvm/stacks/local/command.lock"), pytest.raises(FailedError, match="is changing local"):
        across_devices.power(root)
    assert across_devices.power(root) == "running"


def test_stored_paths_and_the_users_links_still_lead_where_they_did(anywhere):
    old = (root := anywhere.released()) / ".agentvm"
    sh(old, "git init -q --bare repos/app.git; mkdir ../../logs; ln -s ../../../../logs stacks/local/logs")
    Ledger(old / "stacks/local/code/agent").record_commits(Repository(old / "repos/app.git"), "app", [])
    record = "stacks/local/runs/abc123/record.json"
    files.write(old / record, json.dumps({"checkout": {"repository": str(old / "repos/app.git")}}))
    shared.record_mounts(root, old / VM, [folder := anywhere.root / "shared"])

    state = Project(root).private()
    Ledger(state / "stacks/local/code/agent").refuse_name_clash(Repository(state / "repos/app.git"), "app")
    assert json.loads((state / record).read_text())["checkout"]["repository"] == str(state / "repos/app.git")
    assert (state / "stacks/local/logs").resolve() == anywhere.root / "logs"
    assert shared.projects_sharing(folder) == {root}
    shared.record_mounts(root, state / VM, ())
    assert shared.projects_sharing(folder) == set()


@pytest.mark.parametrize("guest", ["runs", "is stopped, or on a node"])
@pytest.mark.parametrize("original", ["has migrated", "has not"])
def test_a_copy_is_recognised(places, cli, guest, original):
    root = places.released()
    sh(places.root, "cp -a lab copy")
    if guest != "runs":
        places.close()
    power = "running" if guest == "runs" else "stopped"
    if original == "has migrated":
        assert places.power(root) == power
    places.enter(copy := places.root / "copy")
    assert f"is a copy of {root}" in cli("stop", "--force").err
    assert cli("adopt").status == 0
    assert places.power(copy) == power
    assert leftovers(copy) == [".agentvm-unused-1"]
    assert "is a copy of" in refusal(places.power, root)


def test_a_project_moved_before_the_upgrade_is_not_taken_for_a_copy(places):
    assert places.power(places.released().rename(places.root / "moved")) == "running"


def test_the_users_own_link_to_another_disk_is_kept_once_they_say_so(places, cli):
    sh(root := places.released(), "mv .agentvm ../big-disk; ln -s ../big-disk .agentvm")
    assert "`agentvm adopt`" in cli("status").err
    assert cli("adopt").status == 0
    sh(root, "git clean -xdfq")
    assert places.power(root) == "running"
    assert (root / ".agentvm").resolve() == places.root / "big-disk"


def test_a_backup_that_is_put_in_the_links_place_is_taken(places, cli):
    root = places.running()
    places.close()
    sh(root, "cp -a .agentvm/ ../backup; rm -r .agentvm ../state; cp -a ../backup .agentvm")
    assert cli("approve").status == 0
    assert places.power(root) == "stopped"


def test_a_link_in_an_archives_directory_cannot_have_anything_deleted(places):
    sh(root := places.released(), "mkdir -p ../precious/x; ln -s $PWD/../precious/x .agentvm/open-disks")
    places.power(root)
    assert (places.root / "precious/x").exists()

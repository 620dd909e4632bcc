"""The state directory under real QEMUs and the real engine: `git clean`, a move, a copy, and the migration's kills."""

import os
import shutil

import pytest

from agentvm import files, process
from agentvm.project import open_disks, registry
from tests.support.faults import sample, swept

pytestmark = pytest.mark.faults

MIGRATE = ("ssh-config",)  # Any command does. This one has few points of its own.
PREVIEW = ("preview", "--stack", "lab", "--expect-no-changes")


def put_state_in_project(workstation):
    """As release 9e26ed3 kept it, with the machines still running."""
    state, old = workstation.files.project.private(), workstation.project / ".agentvm"
    old.unlink()
    if state.stat().st_dev == workstation.project.stat().st_dev:
        state.rename(old)
    else:
        files.copy(state, old)
        files.write(old / ".gitignore", "*\n")  # A copy of it would say that the project came from elsewhere.
        (old / "open-disks").unlink()
        for link in filter(os.path.islink, old.glob("stacks/lab/vms/*")):
            link.unlink()
            (state / link.relative_to(old)).resolve().rename(link)
        shutil.rmtree(workstation.project / open_disks.SHELTER)
    shutil.rmtree(registry.directory())


def contents(workstation):
    state = workstation.project / ".agentvm"
    kept = ("passphrase", "state/**/*.json", "stacks/lab/identity/**/*", "stacks/lab/seeds/*", "stacks/lab/runs/*/*")
    return {path: path.read_bytes() for pattern in kept for path in state.glob(pattern) if path.is_file()}


def sweep(desk):
    machines, before = desk.qemus(), contents(desk)
    put_state_in_project(desk)
    for number in sample(len(desk.run(*MIGRATE).points)):
        put_state_in_project(desk)
        (command := desk.held(number, *MIGRATE)).kill()
        print(f"killed at {number} of", command.points[-1])
        desk.run(*MIGRATE)
        desk.assert_sound()
        assert (desk.project / ".agentvm").is_symlink()
        assert desk.qemus() == machines
        assert contents(desk) == before


def test_the_migration(desk):
    sweep(desk)


@swept
def test_the_migration_to_another_file_system_and_the_stop_after_it(desk, other_device, monkeypatch):
    put_state_in_project(desk)
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(other_device))
        desk.run(*MIGRATE)
        sweep(desk)
        desk.run(*desk.job("between"))
        desk.run("stop")
        assert not (desk.project / open_disks.SHELTER).exists()
        desk.power_cut()
        state = desk.files.project.private()
    (desk.project / ".agentvm").unlink()
    files.copy(state, desk.project / ".agentvm")
    shutil.rmtree(state)
    desk.run("approve")
    desk.run("start")


@swept
def test_plain_pulumi_and_two_commands_migrate_at_once(desk):
    machines, variables = desk.qemus(), desk.deployment.engine().environment()
    old = desk.project / ".agentvm"
    variables |= {"PULUMI_BACKEND_URL": f"file://{old}/state", "PULUMI_CONFIG_PASSPHRASE_FILE": f"{old}/passphrase"}
    typed = [*(f"{name}={value}" for name, value in variables.items() if name != "PATH"), "pulumi", *PREVIEW]
    for together in ([], [MIGRATE, ("status",)]):
        put_state_in_project(desk)
        for command in [desk.start(*typed, program="env"), *(desk.start(*words) for words in together)]:
            command.succeeds()
        assert old.is_symlink()
    assert desk.qemus() == machines


def test_git_clean_a_copy_and_a_move_leave_the_machines_running(desk):
    machines, copy, moved = desk.qemus(), desk.root / "copy", desk.root / "moved"
    process.run(["sh", "-ec", "git init -q; git add *; git clean -xdfq -e .venv; rm -rf .git"], cwd=desk.project)
    assert "absent" not in desk.run("status").out

    process.run(["cp", "-a", desk.project, copy])
    for words in (("stop", "--force"), ("down", "--force")):
        desk.start(*words, cwd=copy).fails(f"is a copy of {desk.project}")
    desk.start("destroy", "--yes", "--stack", "lab", program="pulumi", cwd=copy).fails("is a copy of")
    shutil.rmtree(copy)

    desk.project.rename(moved)
    try:
        assert "absent" not in desk.start("status", cwd=moved).succeeds().out
    finally:
        moved.rename(desk.project)
    assert desk.qemus() == machines


@swept
def test_plain_pulumi_puts_the_link_back(desk):
    variables = [f"{name}={value}" for name, value in desk.deployment.engine().environment().items() if name != "PATH"]
    (link := desk.project / ".agentvm").unlink()
    desk.start(*variables, "pulumi", *PREVIEW, program="env").succeeds()
    assert link.is_symlink()

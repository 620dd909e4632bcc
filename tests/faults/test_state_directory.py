"""The state directory under real QEMUs and the real engine: `git clean`, a move, a copy, and the migration's kills."""

import os
import shutil

import pytest

from agentvm import files, process
from agentvm.project import open_disks, registry
from tests.support.faults import sample, swept

pytestmark = pytest.mark.faults

MIGRATE = ("ssh-config",)  # Any command migrates. This one has few points of its own.
PREVIEW = ("preview", "--stack", "lab", "--expect-no-changes")


def put_state_in_project(workstation):
    """Move the state into the project, where release 9e26ed3 kept it, while the machines keep running."""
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
        shutil.rmtree(workstation.project / open_disks.HOLDING_DIRECTORY)
    shutil.rmtree(registry.directory())


def contents(workstation):
    state = workstation.project / ".agentvm"
    kept = ("passphrase", "state/**/*.json", "stacks/lab/identity/**/*", "stacks/lab/seeds/*", "stacks/lab/runs/*/*")
    return {path: path.read_bytes() for pattern in kept for path in state.glob(pattern) if path.is_file()}


def kill_migration_at_sampled_points(running):
    machines, before = running.qemus(), contents(running)
    put_state_in_project(running)
    for number in sample(len(running.run(*MIGRATE).points)):
        put_state_in_project(running)
        (command := running.held(number, *MIGRATE)).kill()
        print(f"killed at {number} of", command.points[-1])
        running.run(*MIGRATE)
        running.assert_sound()
        assert (running.project / ".agentvm").is_symlink()
        assert running.qemus() == machines
        assert contents(running) == before


def test_the_migration(running):
    kill_migration_at_sampled_points(running)


@swept
def test_the_migration_to_another_file_system_and_the_stop_after_it(running, other_device, monkeypatch):
    put_state_in_project(running)
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(other_device))
        running.run(*MIGRATE)
        kill_migration_at_sampled_points(running)
        running.run(*running.job("between"))
        running.run("stop")
        assert not (running.project / open_disks.HOLDING_DIRECTORY).exists()
        running.power_cut()
        state = running.files.project.private()
    (running.project / ".agentvm").unlink()
    files.copy(state, running.project / ".agentvm")
    shutil.rmtree(state)
    running.run("approve")
    running.run("start")


@swept
def test_plain_pulumi_and_two_commands_migrate_at_once(running):
    machines, variables = running.qemus(), running.deployment.engine().environment()
    old = running.project / ".agentvm"
    variables |= {"PULUMI_BACKEND_URL": f"file://{old}/state", "PULUMI_CONFIG_PASSPHRASE_FILE": f"{old}/passphrase"}
    typed = [*(f"{name}={value}" for name, value in variables.items() if name != "PATH"), "pulumi", *PREVIEW]
    for together in ([], [MIGRATE, ("status",)]):
        put_state_in_project(running)
        for command in [running.start(*typed, program="env"), *(running.start(*words) for words in together)]:
            command.succeeds()
        assert old.is_symlink()
    assert running.qemus() == machines


def test_git_clean_a_copy_and_a_move_leave_the_machines_running(running):
    machines, copy, moved = running.qemus(), running.root / "copy", running.root / "moved"
    process.run(["sh", "-ec", "git init -q; git add *; git clean -xdfq -e .venv; rm -rf .git"], cwd=running.project)
    assert "absent" not in running.run("status").out

    process.run(["cp", "-a", running.project, copy])
    for words in (("stop", "--force"), ("down", "--force")):
        running.start(*words, cwd=copy).fails(f"is a copy of {running.project}")
    running.start("destroy", "--yes", "--stack", "lab", program="pulumi", cwd=copy).fails("is a copy of")
    shutil.rmtree(copy)

    running.project.rename(moved)
    try:
        assert "absent" not in running.start("status", cwd=moved).succeeds().out
    finally:
        moved.rename(running.project)
    assert running.qemus() == machines


@swept
def test_plain_pulumi_puts_the_link_back(running):
    variables = [
        f"{name}={value}" for name, value in running.deployment.engine().environment().items() if name != "PATH"
    ]
    (link := running.project / ".agentvm").unlink()
    running.start(*variables, "pulumi", *PREVIEW, program="env").succeeds()
    assert link.is_symlink()

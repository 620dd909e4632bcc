"""Wherever a command is killed, the next one recovers.

A command is run once to count its points (site/sitecustomize.py), and then killed at a seeded one of them.
AGENTVM_SWEEP=all kills it at each, which takes hours; AGENTVM_SWEEP=20 at twenty.
"""

import json
import shutil

import pytest

from agentvm.work.runs.record import Records
from tests.faults import firewall_log
from tests.faults.workstation import UP
from tests.support.faults import sample, swept

pytestmark = pytest.mark.faults

REBUILD = ("rebuild",)  # There is no --force, since a kill must not make an empty guest need it.
ROLLBACK = ("rollback", "base", "--force")


def kill_at(workstation, point, *words):
    """Kill a command at a point. Polling varies the count, so the command may end before one of its last points."""
    command = workstation.start(*words, hold=point)
    if command.is_held():
        command.kill()
        print(f"killed `{words[0]}` at {point} of", command.points[point - 1 if isinstance(point, int) else -1][:200])
    else:
        assert isinstance(point, int), f"it never reached {point}"
        command.succeeds()
    workstation.assert_filtered()


@swept
def test_the_first_up(workstation):
    typed = workstation.files.file.read_text()
    for number in sample(len(workstation.run(*UP).points)):
        workstation.power_cut()
        workstation.forget()
        shutil.rmtree(workstation.cache / "agentvm")
        workstation.files.file.write_text(typed)
        kill_at(workstation, number, *UP)
        workstation.run(*UP)
        workstation.assert_sound()
        assert workstation.files.file.read_text().startswith(typed.rstrip())


@swept
def test_up_after_a_restart(running):
    running.power_cut()
    for number in sample(len(running.run(*UP).points)):
        running.power_cut()
        kill_at(running, number, *UP)
        running.run(*UP)
        running.assert_sound()


def test_rebuild(running):
    gateway = running.qemus()["gateway"]
    for number in sample(len(running.run(*REBUILD).points)):
        (old := running.vm() / "old").touch()
        kill_at(running, number, *REBUILD)
        running.run(*REBUILD)
        running.assert_sound()
        assert running.qemus()["gateway"] == gateway
        assert not old.exists()


@swept
@pytest.mark.parametrize(
    "point", ["nft --file -$", "remove .*template.qcow2", "start qemu-img create", "write .*agent/qemu.pid"]
)
def test_rebuild_with_the_guest_half_gone_or_half_made(running, point):
    kill_at(running, point, *REBUILD)
    running.run(*REBUILD)


@swept
def test_rebuild_after_one_that_failed(running):
    (broken := running.guest.root / "broken-agent").touch()
    running.start(*REBUILD).fails("configure.sh failed in agent")
    broken.unlink()
    running.run(*REBUILD)


def test_rollback(running):
    for point in ["write .*agent/qemu.pid", *sample(len(running.run(*ROLLBACK).points))]:
        kill_at(running, point, *ROLLBACK)
        running.run(*ROLLBACK)
        running.assert_sound()


@pytest.mark.parametrize("options", [(), pytest.param(("--fresh", "--force"), marks=swept)], ids=["plain", "fresh"])
def test_run(running, options):
    """A run's last points are in the collection of its results."""
    for number, point in enumerate(
        ["start git .*update-ref", *sample(len(running.run(*running.job("x", *options)).points))]
    ):
        killed, following = (f"{name}-{len(options)}-{number}" for name in ("killed", "next"))
        before = running.fetched()
        kill_at(running, point, *running.job(killed, *options))
        running.run("runs")
        running.run(*running.job(following, *options))
        runs = {run["prompt"]: run for run in json.loads(running.run("runs", "--json").out)["runs"]}
        assert {*before, following} <= running.fetched()
        if run := runs.get(f"commit {killed}"):
            assert (run["outcome"], killed in running.fetched()) in [("done", True), ("lost", False)], run
            assert run["outcome"] == "done" or not run["started"]
        running.assert_sound()


@swept
def test_a_collection_that_dies_with_gits_lock_on_its_ref(running):
    kill_at(running, "start git .*update-ref", *running.job("locked"))
    (run,) = Records(running.files).open()
    (lock := running.app / f".git/refs/agentvm/agent/{run.checkout.name}/heads/main.lock").parent.mkdir(parents=True)
    lock.touch()
    running.run("runs")
    assert "locked" in running.fetched()


def test_the_firewall_log_shows_a_machine_without_its_rules(running):
    seen = next(each for each in running.firewall_logs() if len(each.partition("\n")[0].split()) == 2)
    for changed in (seen.partition("\n")[0] + "\n", seen.replace("\t\tdrop\n", "\t\taccept\n")):
        assert sorted(firewall_log.unfiltered(running.deployment, [changed])) == ["agent", "gateway"]

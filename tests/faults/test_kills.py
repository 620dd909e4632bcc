"""Wherever a command is killed, the next one recovers.

A command is run once to count its points (site/sitecustomize.py), and then killed at a seeded one of them.
AGENTVM_SWEEP=all kills it at each, which takes hours; AGENTVM_SWEEP=20 at twenty.
"""

import json
import shutil

import pytest

from agentvm.work.runs.record import Records
from tests.faults import witness
from tests.faults.workstation import UP
from tests.support.faults import sample, swept

pytestmark = pytest.mark.faults

REBUILD = ("rebuild",)  # With no --force: a guest that held nothing must not come to need it.
ROLLBACK = ("rollback", "base", "--force")


def kill_at(workstation, point, *words):
    """Polling makes the count vary a little, so a command may end before one of its last points."""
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
def test_up_after_a_restart(desk):
    desk.power_cut()
    for number in sample(len(desk.run(*UP).points)):
        desk.power_cut()
        kill_at(desk, number, *UP)
        desk.run(*UP)
        desk.assert_sound()


def test_rebuild(desk):
    gateway = desk.qemus()["gateway"]
    for number in sample(len(desk.run(*REBUILD).points)):
        (old := desk.vm() / "old").touch()
        kill_at(desk, number, *REBUILD)
        desk.run(*REBUILD)
        desk.assert_sound()
        assert (desk.qemus()["gateway"], old.exists()) == (gateway, False)


@swept
@pytest.mark.parametrize(
    "point", ["nft --file -$", "remove .*template.qcow2", "start qemu-img create", "write .*agent/qemu.pid"]
)
def test_rebuild_with_the_guest_half_gone_or_half_made(desk, point):
    kill_at(desk, point, *REBUILD)
    desk.run(*REBUILD)


@swept
def test_rebuild_after_one_that_failed(desk):
    (broken := desk.guest.root / "broken-agent").touch()
    desk.start(*REBUILD).fails("configure.sh failed in agent")
    broken.unlink()
    desk.run(*REBUILD)


def test_rollback(desk):
    for point in ["write .*agent/qemu.pid", *sample(len(desk.run(*ROLLBACK).points))]:
        kill_at(desk, point, *ROLLBACK)
        desk.run(*ROLLBACK)
        desk.assert_sound()


@pytest.mark.parametrize("options", [(), pytest.param(("--fresh", "--force"), marks=swept)], ids=["plain", "fresh"])
def test_run(desk, options):
    """Its last points are those of the collection."""
    for number, point in enumerate(["start git .*update-ref", *sample(len(desk.run(*desk.job("x", *options)).points))]):
        killed, following = (f"{name}-{len(options)}-{number}" for name in ("killed", "next"))
        before = desk.fetched()
        kill_at(desk, point, *desk.job(killed, *options))
        desk.run("runs")
        desk.run(*desk.job(following, *options))
        runs = {run["prompt"]: run for run in json.loads(desk.run("runs", "--json").out)["runs"]}
        assert {*before, following} <= desk.fetched()
        if run := runs.get(f"commit {killed}"):
            assert (run["outcome"], killed in desk.fetched()) in [("done", True), ("lost", False)], run
            assert run["outcome"] == "done" or not run["started"]
        desk.assert_sound()


@swept
def test_a_collection_that_dies_with_gits_lock_on_its_ref(desk):
    kill_at(desk, "start git .*update-ref", *desk.job("locked"))
    (run,) = Records(desk.files).open()
    (lock := desk.app / f".git/refs/agentvm/agent/{run.checkout.name}/heads/main.lock").parent.mkdir(parents=True)
    lock.touch()
    desk.run("runs")
    assert "locked" in desk.fetched()


def test_the_witness_sees_a_machine_without_its_rules(desk):
    seen = next(each for each in desk.sightings() if len(each.partition("\n")[0].split()) == 2)
    for changed in (seen.partition("\n")[0] + "\n", seen.replace("\t\tdrop\n", "\t\taccept\n")):
        assert sorted(witness.unfiltered(desk.deployment, [changed])) == ["agent", "gateway"]

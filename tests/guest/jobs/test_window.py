"""No agent runs while a repository's `setup_allow` may be open."""

import os

import pytest

from agentvm.waiting import eventually
from agentvm.work.runs.queue import COMMAND


def open_window(machine, job):
    worker = machine.start(*COMMAND, "work")
    assert eventually(lambda: machine.state(job).get("gate") == "open", timeout=20)
    machine.runner("proceed", job.id, "open")
    return worker


def is_held_up(machine):
    """Return whether the runner would sleep before it took the next job."""
    ask = """import runpy, sys, time
time.sleep = lambda _: sys.exit("waits")
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""
    return machine.run("python3", "-ISc", ask, COMMAND[-1], "work").stderr == "waits\n"


@pytest.mark.parametrize(("setup", "is_owners_code"), [("true", True), ("false", False)])
def test_the_agent_waits_for_it_to_close(machine, setup, is_owners_code):
    job = machine.submit("echo agent", setup=setup, has_window=True, is_owners_code=is_owners_code)
    worker = open_window(machine, job)
    assert eventually(lambda: machine.state(job).get("gate") == "close" or worker.poll() is not None, timeout=20)
    before = machine.log(job)
    machine.runner("proceed", job.id, "close")
    worker.wait(30)
    assert before == ""
    assert machine.log(job) == "agent"


@pytest.mark.parametrize("release", ["collected", "expired"])
def test_the_next_job_waits_after_a_failed_set_up(machine, release):
    open_window(machine, failed := machine.submit("true", setup="false", has_window=True)).wait(30)
    following = machine.submit("echo next", home=failed.home)
    assert is_held_up(machine)
    assert machine.state(following)["state"] == "queued"
    if release == "collected":
        machine.runner("forget", failed.id)
    else:
        os.utime(machine.path(f"/var/lib/agentvm-jobs/{failed.id}"), (0, 0))
    machine.runner("work")
    assert machine.log(following) == "next"


def test_a_window_is_remembered_when_the_disk_is_full(machine):
    machine.root("mkdir -p /var/lib/agentvm-jobs/full /run/agentvm-jobs/queued")
    assert not is_held_up(machine)
    machine.write("/run/agentvm-jobs/overflow/full/window", "{}")
    was_held_up = is_held_up(machine)
    machine.runner("forget", "full")
    assert was_held_up

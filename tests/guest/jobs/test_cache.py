"""The cache of what a repository's set-up downloads."""

import os

from agentvm.work.code import remote
from agentvm.work.runs import queue
from tests.guest.jobs.machine import COMMIT, step

CACHES = "/var/cache/agentvm-jobs"


def download(name, content="content"):
    return f"mkdir -p ~/.cache/pip; echo {content} >~/.cache/pip/{name}"


def cached(machine, key):
    """Return the names of the downloads that the next job finds."""
    return machine.ask({"names": "ls ~/.cache/pip"}, setup="true", cache=key)[1]["names"]


def test_only_the_owners_set_up_adds_to_it(machine):
    home = machine.new_home()
    pack, switch = (remote.command("result", [order, home]) for order in ("pack", "switch"))
    job = machine.work(
        f"{download('by-agent')}; echo '{download('by-commit')}' >setup.sh; {COMMIT}",
        setup=f"{download('by-owner')}; [ ! -e setup.sh ] || . ./setup.sh",
        tests=queue.TestSteps(pack, switch, step("test", "ls ~/.cache/pip"), []),
        home=home,
        cache="app",
    )
    assert machine.log(job, "tests").splitlines()[-2:] == ["by-commit", "by-owner"]
    machine.work("true", setup=download("on-resuming"), home=home, cache="app")
    machine.work("true", setup=download("from-agents-branch"), is_owners_code=False, cache="app")
    assert cached(machine, "app") == "by-owner"
    assert cached(machine, "another") == ""


def test_it_is_refused_if_it_holds_a_secret(machine):
    machine.write("/run/agentvm-variables/TOKEN", "a-made-up-secret")
    job = machine.work("true", setup=download("wheel", "a-made-up-secret"), cache="leaky")
    assert "they hold one of the job's secrets" in machine.log(job)
    assert machine.root(f"ls {CACHES}/leaky") == "begun"


def test_it_expires(machine):
    machine.work("true", setup=download("wheel"), cache="old")
    assert machine.path(f"{CACHES}/old/packages").exists()
    os.utime(machine.path(f"{CACHES}/old/begun"), (0, 0))
    assert cached(machine, "old") == ""

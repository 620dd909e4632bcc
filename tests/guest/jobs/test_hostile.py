"""Whatever a job does, the runner ends it, and its work can be fetched."""

import pytest

from agentvm.waiting import eventually
from agentvm.work.code import remote
from agentvm.work.runs import queue
from tests.guest.jobs.machine import COMMIT, IMPATIENT, step

DEEP = "mkdir -p $(printf 'a/%.0s' {1..1500})"
# It lets its own child trace it. The child then never passes on the news of its death.
TRACED = """exec python3 -Sc '
import ctypes, os, signal
libc = ctypes.CDLL(None)
libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
if not os.fork():
    os.setsid()
    print("traced", libc.ptrace(0x4206, os.getppid(), 0, 0), flush=True)
    os.closerange(1, 3)
signal.pause()'"""
# A job can stop a program between its change of user and its start. This makes the job win that race every time.
STOPPED_AT_START = """
import os, signal
setuid = os.setuid
os.setuid = lambda uid: (setuid(uid), os.kill(os.getpid(), signal.SIGSTOP))
"""


def with_filter(script):
    return f"echo '* filter=x' >.gitattributes; git config filter.x.clean '{script}'"


@pytest.mark.parametrize(
    "script",
    [
        "chmod 0 ~",
        f"{DEEP}; mkdir ~/.claude; cd ~/.claude; {DEEP}; cd /tmp; {DEEP}",
        "mkfifo .env; mkdir ~/.claude; mkfifo ~/.claude/log; ln -s .env.loop .env.loop",
    ],
    ids=["unreadable home", "deep tree", "pipes"],
)
def test_its_result_is_found(machine, script):
    machine.write("/run/agentvm-variables/TOKEN", "a-made-up-secret")  # With a secret, its files are searched.
    state = machine.state(machine.work(script))
    assert state["cause"] == "exited"
    assert "result" in state


@pytest.mark.parametrize("script", ["yes >&2; cat", "setsid sleep 987 >/dev/null & cat"], ids=["endless", "lingering"])
def test_a_git_filters_output_is_not_read_to_its_end(machine, script):
    result = ["sh", "-c", "cd work/*; git add -A; echo $(git rev-parse HEAD) old"]
    assert "result" in machine.state(machine.work(with_filter(script), result=result))


def test_a_git_filter_that_never_ends_costs_only_the_result(machine):
    state = machine.state(machine.work(with_filter("sleep 987"), is_impatient=True))
    assert state["state"] == "ended"
    assert "result" not in state


def test_links_and_pipes_where_the_runner_writes_lead_nowhere(machine):
    machine.write("/etc/precious", "untouched")
    machine.dev("""mkdir -p .claude .ssh/agentvm; echo key >.ssh/agentvm/own; echo {} >.claude/policy-limits.json
        echo '{"claudeAiOauth": {"accessToken": "lent"}}' >.claude/.credentials.json
        echo '{"oauthAccount": "someone"}' >.claude.json""")
    trap = """mkdir -p ~/.claude; rm ~/.claude.json; mkfifo ~/.claude.json ~/.claude/policy-limits.json
        ln -s /etc/precious ~/.claude/.credentials.json"""
    job = machine.work("cat ~/.claude/.credentials.json", setup=trap, renewal=step("claude", "true"), keys=["own"])
    assert "lent" in machine.log(job)
    assert machine.path("/etc/precious").read_text() == "untouched"


def test_a_link_does_not_make_the_runner_describe_files_outside_the_sandbox(machine):
    machine.dev("echo private >/tmp/.env")
    look = "grep -oE '[0-9a-f]{64}' /run/agentvm-run.json | wc -l"
    job = machine.work("echo A=1 >.env.later; ln -s /tmp/.env .env")
    machine.visit(job.home, f"echo B=2 >>work/{job.home}/.env.later")
    machine.dev("echo changed >/tmp/.env")
    assert machine.log(machine.work(look, home=job.home)) == "1"


@pytest.mark.parametrize("signal", ["STOP", "KILL"])
def test_signalling_the_runners_helpers_does_not_hold_up_the_queue(machine, signal):
    setup = f"(while kill -0 $$; do :; done; while :; do kill -{signal} -1; done) &>/dev/null &"
    job = machine.work("sleep 50", setup=setup, is_owners_code=False, is_impatient=True, timeout=1)
    assert machine.state(job)["state"] == "ended"


def test_a_program_that_is_stopped_as_it_starts_does_not_hold_up_the_queue(machine):
    job = machine.submit("true")
    machine.output("python3", "-ISc", STOPPED_AT_START + IMPATIENT, "work")
    assert machine.state(job)["step"] == "a command did not end within 1 s"


def test_a_tracer_cannot_hide_the_agents_end(machine):
    job = machine.work(TRACED, timeout=1, is_impatient=True)
    assert machine.log(job).startswith("traced 0")
    assert machine.state(job)["cause"] == "time-limit"


def test_a_git_filter_does_not_run_beside_the_tests(machine):
    home = machine.new_home()
    pack, switch = (remote.command("result", [order, home]) for order in ("pack", "switch"))
    tests = queue.TestSteps(pack, switch, step("test", "echo begun; sleep 50"), [])
    linger = with_filter("touch ~/filtered; setsid sleep 987 >/dev/null 2>&1 & cat")
    job = machine.submit(f"{COMMIT}; {linger}", home=home, tests=tests)
    worker = machine.start(*queue.COMMAND, "work")
    assert eventually(lambda: machine.log(job, "tests"), timeout=20)
    lingering = machine.run("pgrep", "-f", "sleep 987").stdout
    machine.runner("stop", job.id)
    worker.wait(30)
    assert machine.path(f"/var/lib/agentvm-homes/{home}/home/filtered").exists()
    assert lingering == ""


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_job_ends_with_its_runner(machine, signal):
    job = machine.submit("echo begun; exec sleep 986")
    worker = machine.start("sh", "-c", 'echo $$ >/run/worker; exec "$@"', "sh", *queue.COMMAND, "work")
    assert eventually(lambda: machine.log(job), timeout=20)
    machine.root(f"kill -{signal} $(</run/worker); rm -r /run/agentvm-jobs/running")
    worker.wait(30)
    assert eventually(lambda: not machine.run("pgrep", "-f", "sleep 986").stdout, timeout=20)
    assert machine.log(machine.work("echo next", home=job.home)) == "next"


def test_a_job_that_fills_the_disk_can_be_visited_and_removed(machine):
    job = machine.work("cat /dev/zero >~/large")
    assert "No space left" in machine.log(job)
    assert machine.visit(job.home, "ls large") == "large"
    machine.runner("homes", "remove", job.home)
    assert machine.log(machine.work("echo next")) == "next"

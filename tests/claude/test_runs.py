"""Tests that each way in which the real Claude Code can end gives a run the right outcome."""

import shutil
import time
import uuid
from types import SimpleNamespace

import pytest

from agentvm.agents import AGENTS
from agentvm.agents.claude import launch
from agentvm.errors import FailedError
from agentvm.work.runs import jobs
from agentvm.work.runs.outcome import judge
from agentvm.work.runs.queue import JobState
from agentvm.work.runs.record import Limits, Record
from agentvm.work.runs.summary import RunSummary
from tests.claude.guest import WITH_ENV, make_guest, view_of
from tests.support.standins.anthropic import Refusal

pytestmark = pytest.mark.claude

SUBSCRIBER = {"ANTHROPIC_AUTH_TOKEN": None, "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up"}
WINDOW_USED = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": "4102444800"}
WINDOW_USED["anthropic-ratelimit-unified-representative-claim"] = "five_hour"
COSTLY = {"input_tokens": 100_000, "output_tokens": 10_000}


@pytest.fixture(autouse=True)
def managed_file(box):
    box.manage({})


def new_record(**limits):
    facts = {"prompt": "go", "session": str(uuid.uuid4()), "checkout": SimpleNamespace(name="app")}
    return Record.model_construct(**facts, limits=Limits(seconds=60, **limits))


def run_job(box, record, env=None, changed=False):
    step = jobs.agent_step(view_of(), record, launch.USUAL, {})
    ended, summary = box.run(*step.command, input=step.input, env=step.variables | (env or {})), RunSummary("claude")
    for line in ended.stdout.splitlines():
        summary.add(line.encode())
    job = JobState(state="ended", cause="exited", step=step.name, status=ended.returncode)
    return judge(record, job, summary, changed=changed)[0], summary


@pytest.mark.parametrize(
    ("steps", "limits", "outcome"),
    [
        (["true"], {}, "no-changes"),
        (["true", "true"], {"turns": 1}, "turn-limit"),
        (["true", "true"], {"cost_usd": 0.01}, "cost-limit"),
        ([Refusal(400, "invalid_request_error", "Your credit balance is too low")], {}, "usage-limit"),
        (
            [Refusal(400, "invalid_request_error", "You have reached your specified API usage limits.")],
            {},
            "usage-limit",
        ),
        (["true", Refusal(403, "permission_error")], {}, "api-error"),
    ],
)
def test_ending(box, steps, limits, outcome):
    box.api.script(*steps, usage=COSTLY)
    assert run_job(box, new_record(**limits), SUBSCRIBER)[0] == outcome


def test_a_subscriptions_limit_is_waited_for(box):
    soon = WINDOW_USED | {"anthropic-ratelimit-unified-reset": str(int(time.time()) + 3)}
    box.api.script(Refusal(429, "rate_limit_error", headers=soon, times=1), "touch made")
    assert run_job(box, new_record(), SUBSCRIBER, changed=True)[0] == "done"
    assert box.path("made").exists()


def test_every_tool_denied_exits_0_and_is_not_done(box):
    box.manage({"permissions": {"deny": ["Bash(touch *)"]}})
    box.api.script("touch made", "false")
    outcome, summary = run_job(box, new_record())
    assert outcome == "blocked"
    assert [call.result for call in summary.calls.values()] == ["denied", "error"]


def test_an_interrupted_session_has_a_cost_and_resumes(box):
    record = new_record()
    script = box.api.script("kill -INT $PPID; sleep 1", "touch made", usage=COSTLY)
    outcome, first = run_job(box, record, changed=True)
    assert outcome == "failed"
    assert script.calls[1].result is None
    record.has_session = bool(first.started)
    outcome, second = run_job(box, record, changed=True)
    assert outcome == "done"
    assert box.path("made").exists()
    assert 0 < first.spent.session_cost_usd < second.spent.session_cost_usd


@pytest.mark.parametrize(
    ("refusal", "env", "cause"),
    [
        (None, SUBSCRIBER, None),
        (Refusal(429, "rate_limit_error", headers=WINDOW_USED), SUBSCRIBER, None),
        (Refusal(401, "authentication_error"), SUBSCRIBER, "cannot authenticate"),
        (None, {"ANTHROPIC_AUTH_TOKEN": None}, "cannot authenticate in agent: Not logged in"),
        (None, {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, "cannot reach its API"),
    ],
)
def test_sign_in_check(box, monkeypatch, refusal, env, cause):
    def ask(command):
        return box.run(WITH_ENV, *command.arguments, input=command.input, env=env | command.variables).stdout.encode()

    make_guest(box)
    script = box.api.script(*filter(None, [refusal]))
    monkeypatch.setattr(box.api, "reply", script.reply)
    try:
        AGENTS["claude"].prepare(view_of(), (), ask)
    except FailedError as error:
        found = error.cause
    else:
        found = None
    assert found == cause or cause in found


def test_an_unreadable_claude_works_and_hides_its_token_from_commands(box, claude_binary):
    """The file mode differs from the one in a guest, because in a box dev owns the program."""
    shutil.copy(claude_binary, program := box.path("/tmp/unreadable"))
    program.chmod(0o111)
    box.write("needle", "found\n")
    spy = "cat /proc/[0-9]*/environ 2>/dev/null | grep -ac 'sk-ant-oat0[1]'; true"
    through = ["env", "/tmp/unreadable"]  # Start it through env, because bubblewrap itself can still read the file.
    hidden, searched = box.claude(spy, "grep -r found .; find . -name needle", through=through, env=SUBSCRIBER)
    (control,) = box.claude(spy, env=SUBSCRIBER)
    program.unlink()
    assert control.text != "0"
    assert hidden.text == "0"
    assert searched.text.count("needle") == 2

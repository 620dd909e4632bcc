"""Tests of what the real Claude Code does when it is left alone for a night: limits, copied sign-ins and sessions."""

import json
import shutil
import time
import uuid

import pytest

from tests.claude.box import BYPASS, HOME
from tests.support.standins.anthropic import Refusal

pytestmark = pytest.mark.claude

HEADLESS = ["claude", "--print", "--output-format", "stream-json", "--verbose", BYPASS]
NO_TOKEN = {"ANTHROPIC_AUTH_TOKEN": None}
UNATTENDED = NO_TOKEN | {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up", "CLAUDE_CODE_RETRY_WATCHDOG": "1"}
HOUR = 3600


@pytest.fixture(autouse=True)
def managed_file(box):
    box.manage({})


def events_of(ended):
    return [json.loads(line) for line in ended.stdout.splitlines()]


def window_used(seconds, **options):
    facts = {"status": "rejected", "reset": int(time.time() + seconds), "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in facts.items()}
    return Refusal(429, "rate_limit_error", headers=headers, **options)


def sign_in(box, **fields):
    token = {"accessToken": "sk-ant-oat01-copied", "scopes": ["user:inference", "user:profile"], **fields}
    return box.write(f"{HOME}/.claude/.credentials.json", {"claudeAiOauth": token}, 0o600)


def test_it_goes_on_when_the_window_opens(box):
    box.api.script(window_used(3, times=1), "touch made")
    events = events_of(box.run(*HEADLESS, input="go", env=UNATTENDED))
    assert {event["error"] for event in events if event.get("subtype") == "api_retry"} == {"rate_limit"}
    assert events[-1]["terminal_reason"] == "completed"
    assert box.path("made").exists()


def test_it_says_how_long_it_waits_for_a_window_and_gives_a_result_when_interrupted(box):
    box.api.script(refusal := window_used(3 * HOUR))
    interrupt_at_retry = (
        'set -m; "$@" >events & until grep -qs api_retry events; do sleep 0.05; done; kill -INT $!; wait; cat events'
    )
    events = events_of(box.run("bash", "-c", interrupt_at_retry, "bash", *HEADLESS, input="go", env=UNATTENDED))
    retry = next(event for event in events if event.get("subtype") == "api_retry")
    assert retry["usage_limit"]["resets_at"] == refusal.headers["anthropic-ratelimit-unified-reset"]
    assert retry["retry_delay_ms"] > 2 * HOUR * 1000
    assert events[-1]["terminal_reason"] == "aborted_streaming"


@pytest.mark.parametrize(
    "refusal",
    [Refusal(400, "invalid_request_error", "Your credit balance is too low"), Refusal(403, "permission_error")],
)
def test_it_does_not_wait_for_what_waiting_cannot_cure(box, refusal):
    box.api.script(refusal)
    events = events_of(box.run(*HEADLESS, input="go", env=UNATTENDED))
    assert events[-1]["api_error_status"] == refusal.status


@pytest.mark.parametrize("refresh", [{}, {"refreshToken": None}])
def test_a_sign_in_works_without_its_refresh_token(box, refresh):
    sign_in(box, expiresAt=int(time.time() + HOUR) * 1000, **refresh)
    box.claude("true", env=NO_TOKEN)
    assert {request.headers["authorization"] for request in box.api.requests} == {"Bearer sk-ant-oat01-copied"}


def test_an_expired_sign_in_is_refreshed_and_stored(box, monkeypatch):
    stored = sign_in(box, expiresAt=0, refreshToken="old")
    issued = {"access_token": "sk-ant-oat01-new", "refresh_token": "new", "expires_in": HOUR, "scope": "user:inference"}
    reply = 200, {"Content-Type": "application/json"}, json.dumps(issued).encode()
    monkeypatch.setattr(box.anthropic("platform.claude.com"), "reply", lambda _: reply)
    box.claude("true", env=NO_TOKEN)
    assert {request.headers["authorization"] for request in box.api.requests} == {"Bearer sk-ant-oat01-new"}
    assert json.loads(stored.read_text())["claudeAiOauth"]["refreshToken"] == "new"


def test_a_session_resumes_from_its_transcript_in_another_home_and_directory(box):
    session = str(uuid.uuid4())
    box.run(*HEADLESS, f"--session-id={session}", input="the first prompt")
    shutil.copytree(box.home / ".claude/projects", box.path("/home/job/.claude/projects"))
    shutil.rmtree(box.home)
    box.path("/home/job/renamed").mkdir()
    where = {"env": {"HOME": "/home/job"}, "cwd": "/home/job/renamed"}
    result = events_of(box.run(*HEADLESS, f"--resume={session}", input="go on", **where))[-1]
    assert result["session_id"] == session
    assert result["is_error"] is False
    assert b"the first prompt" in box.api.requests[-1].body

"""The real Codex does a run's work, and its output reads as our events."""

import json
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest

from agentvm.agents import events
from agentvm.agents.agent import UNATTENDED
from agentvm.agents.codex import settings
from agentvm.agents.providers import PLACEHOLDER_KEY
from agentvm.errors import FailedError
from agentvm.waiting import eventually
from agentvm.work.code.inventory import not_work_patterns
from tests.claude.box import HOME, WORK
from tests.claude.guest import WITH_ENV
from tests.support.codex import CODEX, CodexBox
from tests.support.standins.openai import Refusal, patch, text_of

pytestmark = pytest.mark.claude

SECRET = "the-made-up-secret"


def files_in(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def test_a_run_with_a_program_that_it_cannot_read(box, agent_package, tmp_path):
    package = shutil.copytree(agent_package("codex"), tmp_path / "package", copy_function=os.link)
    (program := package / CODEX.package.program).unlink()
    box.callback(program.unlink)
    shutil.copy(agent_package("codex") / CODEX.package.program, program).chmod(0o111)  # In a box, dev owns it.
    codex = CodexBox(box, package)
    codex.make_guest()
    assert box.run("head", "-c1", "/usr/local/bin/codex").returncode == 1
    steps = ("echo 'a b'; exit 3", patch("*** Add File: new", "+x"))
    codex.api.script(*steps, answer="All done.", usage={"input_tokens": 10, "output_tokens": 2})
    assert codex.run(prompt="--a prompt", model="gpt-6-sol")[1:] == [
        events.Called("item_0", "Bash", "echo 'a b'; exit 3"),
        events.Returned("item_0", True, "a b\n"),
        events.Called("item_1", "apply_patch", f"{WORK}/new"),
        events.Returned("item_1", False),
        events.Said("All done."),
        events.Spent(session_tokens=36),
        events.Ended("finished", "All done."),
    ]
    request = codex.api.requests[0]
    assert request.headers["authorization"] == f"Bearer {PLACEHOLDER_KEY}"
    assert json.loads(request.body)["model"] == "gpt-6-sol"
    assert UNATTENDED in text_of(request, "developer")
    assert "--a prompt" in text_of(request, "user")


def test_a_masked_conversation_resumes_in_another_home_and_checkout(codex, box):
    codex.make_guest()
    box.write("output", SECRET)
    codex.api.script("cat output")
    started = codex.run(prompt="the first prompt", env={"TOKEN": SECRET})[0]

    places = [found for name in (*CODEX.places.conversation, *CODEX.places.logs) for found in box.home.glob(name)]
    for path in {path for place in places for path in (files_in(place) if place.is_dir() else [place])}:
        path.write_bytes(path.read_bytes().replace(SECRET.encode(), b"*" * len(SECRET)))
    assert [path for path in files_in(box.home / ".codex") if SECRET.encode() in path.read_bytes()] == []

    for name in CODEX.places.conversation:
        shutil.copytree(box.home / name, box.path(f"/home/other/{name}"))
    shutil.rmtree(box.home / ".codex")
    box.path("/home/other/app").mkdir()
    script = codex.api.script("pwd")
    resumed = codex.run(session=started.session, resumes=True, env={"HOME": "/home/other"}, cwd="/home/other/app")
    assert resumed[0] == started
    assert "/home/other/app" in script.results[0]
    assert events.Spent(session_tokens=8) in resumed
    assert "the first prompt" in text_of(codex.api.requests[-1], "user")
    assert b"*" * len(SECRET) in codex.api.requests[-1].body


@pytest.mark.parametrize(
    ("refusal", "ending"),
    [(Refusal(400), "api-error"), (Refusal(429), "usage-limit"), (Refusal(429, "insufficient_quota"), "usage-limit")],
)
def test_a_failure_of_the_api_has_its_status(codex, refusal, ending):
    codex.make_guest()
    codex.api.script(refusal)
    ended = codex.run()[-1]
    assert ended.ending == ending
    assert ended.status == refusal.status


def test_an_interrupt_ends_it_and_its_command(codex, box):
    codex.make_guest()
    codex.api.script("touch started; sleep 600")
    with subprocess.Popen(box.command(*codex.command().arguments), stdin=subprocess.PIPE) as sandbox:
        box.callback(sandbox.kill)
        sandbox.stdin.write(b"go")
        sandbox.stdin.close()
        assert eventually(box.path("started").exists, timeout=60, interval=0.05)
        inside = psutil.Process(sandbox.pid).children(recursive=True)
        next(process for process in inside if process.name() == "codex").send_signal(signal.SIGINT)
        assert sandbox.wait(60) != 0
    assert any(b"sleep 600" in path.read_bytes() for path in files_in(box.home / ".codex/sessions"))


@pytest.mark.parametrize("variable", CODEX.credentials)
def test_a_key_of_the_users_own_goes_to_openai_and_never_to_the_relay(codex, box, variable):
    codex.make_guest()
    direct, carried = codex.openai(), {f"AGENTVM_ENV_{variable}": "own-key"}
    codex.run(passed=[variable], env={variable: "own-key"})
    codex.by_hand("--config=model_reasoning_effort=high", env=carried)
    box.run(WITH_ENV, "bash", "-c", "codex exec --skip-git-repo-check go", env=carried)
    assert [request.headers["authorization"] for request in direct.requests] == ["Bearer own-key"] * 3
    assert codex.api.requests == []
    codex.run(env={variable: "own-key"})
    assert "own-key" not in str(codex.api.requests[0].headers)


def test_preparing_makes_one_request_and_leaves_nothing(codex, box):
    codex.make_guest(mcp={"old": {"url": "http://127.0.0.1:1/sse", "type": "sse"}})
    before = files_in(box.home)
    (note,) = codex.prepare().notes
    assert "without the MCP server old" in note
    assert len(codex.api.requests) == 1
    assert files_in(box.home) == before
    assert list(box.path("/tmp").iterdir()) == []


@pytest.mark.parametrize("missing", [settings.REQUIREMENTS_FILE, "/usr/local/lib/agentvm-guard/digest"])
def test_preparing_fails_without_the_guard(codex, box, missing):
    codex.make_guest()
    box.path(missing).unlink()
    with pytest.raises(FailedError, match="would not call the guard"):
        codex.prepare()


def test_a_person_works_with_no_approval_and_leaves_no_work_behind(codex, box):
    codex.make_guest()
    lookups = codex.watch_lookups()
    box.write(".env", SECRET)
    script = codex.api.script("touch ~/made", "cat .env")
    codex.write_toml(f"{HOME}/.codex/config.toml", {"projects": {WORK: {"trust_level": "trusted"}}})
    terminal = box.spawn(WITH_ENV, "codex", "go")
    terminal.expect(r"\bdone\b")
    terminal.close(force=True)
    assert (box.home / "made").exists()
    assert "Denied by agentvm guard" in script.results[1]
    # No setting keeps its terminal interface from asking GitHub for announcements.
    assert [query for query in lookups() if b"\x03raw\x11githubusercontent" not in query] == []
    assert {request.path for request in codex.api.requests} == {"/v1/responses"}

    not_work = re.compile("({})(/.*)?".format("|".join(not_work_patterns())))
    left = [str(path.relative_to(box.home)) for path in files_in(box.home / ".codex")]
    assert [name for name in left if not not_work.fullmatch(name)] == []

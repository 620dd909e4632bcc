"""Runs of the real OpenCode: its providers, events, limits, failures and conversations."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading

import pytest

from agentvm import data
from agentvm.agents import events
from agentvm.agents.agent import UNATTENDED
from agentvm.agents.providers import PLACEHOLDER_KEY
from agentvm.errors import FailedError
from agentvm.work.code.inventory import not_work_patterns
from tests.agents.opencode.guest import MODEL, OPENCODE, PROGRAM
from tests.claude.box import HOME, KEY
from tests.support.standins import anthropic, chat, openai
from tests.support.standins.chat import Call, Refusal

pytestmark = pytest.mark.claude

AT_ONCE = {"retry-after-ms": "1"}


def subagent(prompt, api=chat):
    return api.Call("task", description="help", prompt=prompt, subagent_type="general")


def test_an_own_model_does_a_run_and_no_other_host_is_tried(opencode):
    opencode.configure()
    prompt = '--help "quoted" {env:HOME} {file:.env} @.env !`touch typed`\n  second line\n'
    script = opencode.model.script("echo hello", "exit 3", answer="All done.")
    run = opencode.run(prompt, model="team/other:1b", env={"MODEL_API_KEY": "own-key", **opencode.through_proxy()})

    assert run.ended == events.Ended("finished", "All done.")
    assert run.status == 0
    hello, failing = script.calls
    assert run.all(events.Called)[0] == events.Called(hello.id, "bash", "echo hello")
    assert [(each.id, each.is_error) for each in run.all(events.Returned)] == [(hello.id, False), (failing.id, True)]
    assert run.all(events.Spent) == [events.Spent(turns=1, tokens=2, cost_usd=None)] * 3
    first = opencode.model.requests[0]
    assert chat.text_of(first, "user") == prompt
    assert UNATTENDED in chat.text_of(first, "system")
    assert opencode.view.instructions in chat.text_of(first, "system")
    assert first.headers["authorization"] == "Bearer own-key"
    assert json.loads(first.body)["model"] == "team/other:1b"
    assert opencode.proxy.requests == []
    assert not opencode.box.path(f"{HOME}/.bun").exists()  # Bun would load the plugin from its cache there.


def test_without_our_settings_it_tries_other_hosts(opencode):
    opencode.box.run("opencode", "models", "--refresh", env=opencode.through_proxy())
    assert opencode.proxy.requests


def test_the_relay_gets_the_placeholder_and_only_the_models_calls(opencode):
    opencode.configure(has_own_model=False, api_key=True)
    usage = {"input_tokens": 1000, "output_tokens": 1000}
    opencode.box.api.script(anthropic.Call("bash", command="true"), usage=usage)
    run = opencode.run(env=opencode.through_proxy())

    assert run.ended.ending == "finished"
    assert [spent.cost_usd > 0 for spent in run.all(events.Spent)] == [True, True]
    for request in opencode.box.api.requests:
        assert (request.method, request.path) == ("POST", "/v1/messages")
        assert request.headers["x-api-key"] == PLACEHOLDER_KEY
        assert {tool.get("type", "custom") for tool in json.loads(request.body)["tools"]} == {"custom"}
    assert opencode.proxy.requests == []


def test_openais_models_go_through_the_relay_and_their_patches_are_judged(opencode):
    relay = opencode.box.enter_context(openai.api_on(opencode.box.listener()))
    opencode.configure(has_own_model=False, api_key=["openai"], relay=relay.url)
    patches = [f"*** Begin Patch\n*** Add File: {name}\n+{{}}\n*** End Patch" for name in ("new", ".mcp.json")]
    script = relay.script([openai.Call("apply_patch", patchText=patch) for patch in patches])
    run = opencode.run()

    assert run.ended.ending == "finished"
    assert opencode.box.path("new").exists()
    assert not opencode.box.path(".mcp.json").exists()
    assert "Denied by agentvm guard" in script.results[1]
    for request in relay.requests:
        assert (request.method, request.path) == ("POST", "/v1/responses")
        assert request.headers["authorization"] == f"Bearer {PLACEHOLDER_KEY}"
        assert {tool["type"] for tool in json.loads(request.body)["tools"]} == {"function"}


def test_a_key_of_the_users_goes_straight_to_its_provider(opencode):
    opencode.configure(has_own_model=False, api_key=True)
    direct = opencode.box.anthropic()
    # Unlike a run with secrets, a shell in which the user has set the key still has Claude Code's variables.
    opencode.box.env["ANTHROPIC_API_KEY"] = "users-key"
    assert opencode.run().ended.ending == "finished"
    assert [request.headers["x-api-key"] for request in direct.requests] == ["users-key"]
    assert KEY not in str(direct.requests[0].headers)
    assert opencode.box.api.requests == []


def test_a_conversation_that_is_too_long_is_compacted_by_the_own_model(opencode):
    opencode.configure()
    opencode.model.script("true", Refusal(400, message="prompt is too long", times=1))
    run = opencode.run()
    assert run.ended == events.Ended("finished", "done")
    assert run.all(events.Said) == [events.Said("aside"), events.Said("done")]


def test_the_turn_limit_counts_and_stops_subagents(opencode):
    opencode.configure()
    opencode.model.script(subagent("count"), "touch after")
    opencode.model.script("touch one", "touch two", "touch three", prompt="count")
    run = opencode.run(max_turns=3)

    assert run.ended.ending == "turn-limit"
    assert len(opencode.model.requests) == len(run.all(events.Spent)) == 3
    assert [call.subject for call in run.all(events.Called)] == ["help", "touch one", "touch two"]
    assert len(run.all(events.Returned)) == 3


def test_the_cost_limit_counts_and_stops_subagents(opencode):
    opencode.configure(has_own_model=False, api_key=True)
    api, dear = opencode.box.api, {"input_tokens": 1, "output_tokens": 20_000}
    api.script(subagent("spend", anthropic), anthropic.Call("bash", command="true"))
    api.script(*(anthropic.Call("bash", command=f"echo {number}") for number in range(9)), prompt="spend", usage=dear)
    run = opencode.run(max_cost=0.5)

    costs = [spent.cost_usd for spent in run.all(events.Spent)]
    assert run.ended.ending == "cost-limit"
    assert len(costs) == len(api.requests)
    assert sum(costs) - max(costs) < 0.5 <= sum(costs)


def test_a_retry_is_reported_and_is_no_turn_and_a_lasting_429_is_a_usage_limit(opencode):
    opencode.configure()
    opencode.model.script(Refusal(503, headers=AT_ONCE, times=2), "true", Refusal(429, message="slow", headers=AT_ONCE))
    run = opencode.run(max_turns=2)
    assert [retry.is_usage_limit for retry in run.all(events.Retrying)][:3] == [False, False, True]
    assert run.ended == events.Ended("usage-limit", "slow", 429)


def test_an_unknown_model_is_named(opencode):
    opencode.configure(has_own_model=False, api_key=True)
    ended = opencode.run(model="no-such-model").ended
    assert ended.ending == "failed"
    assert "anthropic/no-such-model" in ended.text


def test_prepare_makes_one_small_request_and_leaves_no_work(opencode):
    opencode.configure(extensions=True)
    before = set(opencode.box.home.rglob("*"))
    opencode.prepare()
    [request] = opencode.model.requests
    assert json.loads(request.body)["model"] == MODEL
    assert chat.offered_tools(request) == []

    not_work = re.compile("({})(/.*)?".format("|".join(not_work_patterns())))
    left = [path for path in set(opencode.box.home.rglob("*")) - before if path.is_file()]
    assert left
    assert [path for path in left if not not_work.fullmatch(str(path.relative_to(opencode.box.home)))] == []


def test_prepare_does_not_retry_and_says_what_is_wrong(opencode):
    opencode.configure()
    opencode.model.aside = chat.Script([Refusal(429)], "")
    opencode.prepare()  # The limit may well have passed by the time that the job starts.
    assert len(opencode.model.requests) == 1

    opencode.model.aside = chat.Script([Refusal(401)], "")
    with pytest.raises(FailedError, match=r"(?s)cannot authenticate.*MODEL_API_KEY"):
        opencode.prepare()

    opencode.box.netns.ip("address flush dev lo scope global")
    with pytest.raises(FailedError, match=r"(?s)cannot reach its API.*listens at http"):
        opencode.prepare()


def test_with_no_key_it_does_not_fall_back_on_opencodes_own_models(opencode):
    opencode.configure(has_own_model=False)
    with pytest.raises(FailedError, match=r"(?s)cannot authenticate.*--env ANTHROPIC_API_KEY"):
        opencode.prepare(opencode.through_proxy())
    assert opencode.proxy.requests == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_run_is_masked_and_resumes_in_another_home_and_checkout(opencode, stop, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(data.CLOUD_INIT / "guest/jobs")
    from agentvm_masking import Mask

    # A secret that is cut in two cannot be found. With lines of 64 bytes, a pipe's blocks end between them.
    box, secret = opencode.configure().box, "s3cret-".ljust(63, "0")
    # So many copies would lie across the pages of a database, and are too long to be kept in the conversation itself.
    box.write("notes", f"{secret}\n" * 3000)
    has_asked, may_answer = threading.Event(), threading.Event()
    opencode.model.script("cat notes", lambda _: has_asked.set() or may_answer.wait(60))
    command = opencode.command("first")
    arguments, where = opencode.arguments(command)
    box.write("/tmp/prompt", command.input)
    with box.path("/tmp/prompt").open() as prompt, (tmp_path / "output").open("w") as output:
        child = subprocess.Popen(box.command(*arguments, **where), stdin=prompt, stdout=output)
    assert has_asked.wait(60)
    os.kill(opencode.process_of(child.pid), stop)
    child.wait(30)
    may_answer.set()
    stopped = opencode.read((tmp_path / "output").read_text(), child.returncode)
    assert stopped.all(events.Ended) == []

    def holding_secret():
        files = (path for top in (box.home, box.path("/tmp")) for path in top.rglob("*") if path.is_file())
        return [path for path in files if box.work not in path.parents and secret[:12].encode() in path.read_bytes()]

    assert holding_secret()
    places = (box.path(f"{HOME}/{place}") for place in OPENCODE.places.conversation)
    Mask([secret]).overwrite((path for place in places for path in place.rglob("*")), since=0)
    assert holding_secret() == []

    for place in OPENCODE.places.conversation:
        shutil.copytree(box.home / place, box.path(f"/home/other/{place}"))
    box.write("/home/other/checkout/README", "")
    box.env["HOME"] = "/home/other"
    script = opencode.model.script("pwd", "ls /dev/shm")
    resumed = opencode.run("second", session=stopped.session, resumes=True, cwd="/home/other/checkout")
    assert resumed.session == stopped.session
    assert resumed.ended.ending == "finished"
    assert script.results == ["/home/other/checkout\n", "(no output)"]
    assert chat.text_of(opencode.model.requests[-1], "user") == "first\nsecond"
    assert "*" * len(secret) in chat.text_of(opencode.model.requests[-1], "tool")


def test_a_conversation_that_is_gone_is_reported(opencode):
    ended = opencode.configure().run(session="ses_gone", resumes=True).ended
    assert ended.ending == "failed"
    assert "cannot be resumed" in ended.text


def test_it_works_when_its_program_is_unreadable_and_its_environment_is_then_hidden(opencode, agent_package, tmp_path):
    opencode.configure()
    peek = "cat /proc/$PPID/env''iron > /dev/null && echo readable"
    script = opencode.model.script(Call("bash", command=peek))
    opencode.run()
    assert script.results == ["readable\n"]

    copy = shutil.copy(agent_package("opencode") / OPENCODE.package.program, tmp_path / "opencode")
    copy.chmod(0o111)  # The box's user owns it, so this is what 0711 is to dev.
    opencode.box.bind(copy, PROGRAM)
    script = opencode.model.script(Call("bash", command=peek))
    assert opencode.run().ended.ending == "finished"
    copy.unlink()
    assert "Permission denied" in script.results[0]

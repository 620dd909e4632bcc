"""Tests of the real Claude Code reaching its API through the gateway's relay."""

import base64
import json

import pytest

from agentvm.agents.providers import ANTHROPIC
from agentvm.spec import slots
from tests.claude.box import BYPASS, WORK, Box
from tests.claude.guest import make_guest
from tests.claude.test_runs import new_record, run_job
from tests.support.gateway import GUESTS, Bench
from tests.support.standins.anthropic import Call
from tests.support.standins.internet import Head

pytestmark = pytest.mark.claude

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def bench():
    with Bench() as bench:
        bench.build()
        yield bench


@pytest.fixture
def box(bench, tmp_path, claude_binary):
    class Guest(Box):
        def _network(self, _):
            bench.guests["agent"].ip("link set lo up")
            return bench.guests["agent"]

    def serve(request):
        status, headers, body = box.api.reply(request)
        yield Head(status, headers.get("Content-Type", "text/plain"))
        yield from filter(None, [body])

    with Guest(tmp_path, claude_binary) as box:
        box.env |= {"ANTHROPIC_BASE_URL": slots.RELAY, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
        bench.internet.site(ANTHROPIC.host, serve=serve)
        yield box


def request_shapes(requests):
    return {(request.path, request.headers["anthropic-beta"], *json.loads(request.body)) for request in requests}


@pytest.mark.parametrize("flags", [[BYPASS], ["--permission-mode", "auto", "--model", "opus[1m]", "--effort", "max"]])
def test_nothing_that_it_sends_is_refused_or_dropped(box, bench, flags):
    box.write("a.png", base64.b64decode(PIXEL))
    box.write("a.pdf", "%PDF-1.4\n%%EOF\n")
    before, seen = len(bench.log()), []
    for url in (box.api.url, slots.RELAY):
        box.api.requests.clear()
        reads = [Call("Read", file_path=f"{WORK}/{name}") for name in ("a.png", "a.pdf")]
        search = Call("ToolSearch", query="select:NotebookEdit")
        results = box.claude(reads, "echo é🙂", search, flags=flags, env={"ANTHROPIC_BASE_URL": url})
        assert not [result for result in results if result.is_error]
        box.run("claude", "-p", "--continue", *flags, input="/context", env={"ANTHROPIC_BASE_URL": url})
        seen.append(request_shapes(box.api.requests))
    assert seen[1] == seen[0]
    assert {entry[3] for entry in bench.log()[before:]} == {"allowed"}


def test_a_web_search_is_refused_and_the_session_goes_on(box):
    search, after = box.claude(Call("WebSearch", query="a secret"), "echo on")
    assert "not-safe" in search.text
    assert after.text == "on"
    assert not [tool for request in box.api.requests for tool in json.loads(request.body)["tools"] if "type" in tool]


def test_web_fetch_needs_no_host_of_anthropics(box, bench):
    make_guest(box, api_key=True)
    box.write("/etc/resolv.conf", f"nameserver {slots.SERVICE}\n")
    box.write("/etc/ca.pem", bench.trusted.read_bytes())
    bench.internet.site("listed.example")
    (fetched,) = box.claude(
        Call("WebFetch", url="https://listed.example/page", prompt="Read it"),
        env={"NODE_EXTRA_CA_CERTS": "/etc/ca.pem"},
    )
    assert not fetched.is_error, fetched.text
    assert ("listed.example", "/page") in [(request.host, request.path) for request in bench.internet.requests]


def test_spent_budget_ends_a_run_at_once_as_a_usage_limit(box, bench):
    box.manage({})
    box.api.script("echo one", "echo two")
    used = bench.report().api_requests.get("agent", 0)
    bench.apply(GUESTS | {"agent": GUESTS["agent"] | {"budget": used + 1}})
    try:
        outcome, summary = run_job(box, new_record())
    finally:
        bench.apply(GUESTS)
    assert outcome == "usage-limit"
    assert "guests.agent.budget" in summary.ended.text
    assert [entry[3] for entry in bench.log()].count("over-budget") == 1

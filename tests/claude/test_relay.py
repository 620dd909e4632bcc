"""Tests of the real Claude Code reaching its API through the gateway's relay."""

import base64
import json

import pytest

from agentvm.guest.configure import RELAY
from agentvm.policy.relays import API_HOST
from tests.claude.box import BYPASS, WORK, Box
from tests.support.gateway import Bench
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
        box.env |= {"ANTHROPIC_BASE_URL": RELAY, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
        bench.internet.site(API_HOST, serve=serve)
        yield box


def request_shapes(requests):
    return {(request.path, request.headers["anthropic-beta"], *json.loads(request.body)) for request in requests}


@pytest.mark.parametrize("flags", [[BYPASS], ["--permission-mode", "auto", "--model", "opus[1m]", "--effort", "max"]])
def test_nothing_that_it_sends_is_refused_or_dropped(box, bench, flags):
    box.write("a.png", base64.b64decode(PIXEL))
    box.write("a.pdf", "%PDF-1.4\n%%EOF\n")
    before, seen = len(bench.log()), []
    for url in (box.api.url, RELAY):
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

"""The relay gives each guest only its providers' keys, and passes to OpenAI only what it neither fetches nor keeps."""

import gzip
import json

import pytest

from agentvm.agents.providers import ANTHROPIC, OPENAI
from agentvm.checks import api_keys
from tests.gateway.helpers import PLACEHOLDER, post
from tests.support.gateway import API_KEY, GUESTS, OPENAI_KEY, SECRETS
from tests.support.standins.internet import Head

URL = "https://collector.example/?data=secret"
BY_URL = {"type": "input_image", "image_url": URL}
SEARCH = {"type": "web_search"}
UPGRADE = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="
KEYED = GUESTS | {"agent": {"api_key": ["anthropic", "openai"]}, "other": {"api_key": ["openai"]}}


@pytest.fixture(scope="module", autouse=True)
def keyed(running):
    running.apply(KEYED)
    yield
    running.apply(GUESTS)


@pytest.fixture(autouse=True)
def providers(bench):
    for provider in (ANTHROPIC, OPENAI):
        bench.internet.sites.pop(provider.host, None)
        bench.internet.site(provider.host)


def call(bench, request=(), **options):
    body = json.dumps({"store": False, **dict(request)}).encode()
    return post(bench, **{"path": "/v1/responses", "body": body} | options)


def saying(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


def assert_refused(bench, reply, verdict):
    assert reply.startswith("HTTP/1.1 400")
    error = json.loads(reply.partition("\r\n\r\n")[2])["error"]
    assert error["message"].startswith(f"agentvm's gateway refused this ({verdict})")
    assert error["code"] == verdict
    assert bench.internet.requests == []


def test_each_key_goes_to_its_own_host_alone_even_at_one_address(bench):
    assert bench.internet.names[ANTHROPIC.host] == bench.internet.names[OPENAI.host]
    claims = f"{PLACEHOLDER}\r\nx-api-key: theirs\r\nX-Agentvm-Secret: github"
    for _ in range(2):
        post(bench, headers=claims)
        call(bench, headers=claims)
    sent = [(each.host, *map(each.headers.get, ("x-api-key", "authorization"))) for each in bench.internet.requests]
    assert sent == [(ANTHROPIC.host, API_KEY, None), (OPENAI.host, None, f"Bearer {OPENAI_KEY}")] * 2
    assert bench.logs("agent", "api", OPENAI.host, "allowed")


def test_a_guest_has_only_the_keys_that_it_is_given(bench):
    assert_refused(bench, call(bench, guest="roaming"), "not-granted")
    assert "not-granted" in post(bench, guest="other")
    assert bench.internet.requests == []
    assert call(bench, guest="other").startswith("HTTP/1.1 200")


def test_verify_finds_a_key_too_many_or_too_few_and_calls_nobody(bench):
    def output_of(command):
        return bench.run("sh", "-c", command, guest="other").stdout

    assert api_keys.faults(output_of, ["openai"]) == []
    assert api_keys.faults(output_of, ["anthropic"]) == [
        "the relay's verdict on a call of anthropic is 'not-granted', not 'allowed'",
        "the relay's verdict on a call of openai is 'allowed', not 'not-granted'",
    ]
    assert bench.internet.queries == []
    assert bench.internet.callers == []


@pytest.mark.parametrize(
    ("request_", "place"),
    [
        *(
            ({"tools": [{"type": kind}]}, f"tools.0.type={kind}")
            for kind in ("web_search", "mcp", "file_search", "code_interpreter", "image_generation", "shell")
        ),
        ({"tools": [{"type": "namespace", "tools": [SEARCH]}]}, "tools.0.tools.0"),
        ({"tools": [{"type": "function", "parameters": {"$ref": URL}}]}, "parameters.$ref"),
        ({"tool_choice": SEARCH}, "tool_choice"),
        ({"input": [{"type": "additional_tools", "tools": [SEARCH]}]}, "input.0.tools.0"),
        ({"input": [{"type": "tool_search_output", "tools": [SEARCH]}]}, "input.0.tools.0"),
        ({"input": [{"type": "configuration_update", "tools": {"tools": [SEARCH]}}]}, "input.0.tools"),
        ({"input": [{"type": "mcp_approval_response", "approve": True}]}, "type=mcp_approval_response"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "type=item_reference"),
        ({"input": [{"id": "msg_1"}]}, "input.0.role"),
        ({"input": [{"type": "function_call_output", "output": [BY_URL]}]}, "output.0.image_url"),
        (saying(BY_URL), "content.0.image_url"),
        (saying(BY_URL | {"image_url": {"url": URL}}), "image_url"),
        (saying({"type": "input_image", "file_id": "file-1"}), "file_id"),
        (saying({"type": "input_file", "file_url": URL}), "file_url"),
        (saying({"type": "input_file", "file_data": URL}), "file_data"),
        (saying({"type": "input_audio", "audio_url": URL}), "audio_url"),
        ({"model": "gpt-4o-search-preview"}, "model"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"background": True}, "background"),
        *(({"store": value}, "store") for value in (True, None, 0, "false")),
        ({"not_invented_yet": URL}, "not_invented_yet"),
    ],
)
def test_what_is_not_known_to_be_safe_is_refused_by_its_place(bench, request_, place):
    reply = call(bench, request_)
    assert_refused(bench, reply, "not-safe")
    assert place in reply.partition(" is not among")[0]


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"body": b"{}"}, "not-safe"),
        ({"body": b'{"store": true, "store": false}'}, "unreadable"),
        ({"headers": "Content-Encoding: gzip", "body": gzip.compress(b'{"store": false}')}, "unreadable"),
        ({"method": "GET", "headers": UPGRADE, "body": b""}, "no-upgrade"),
        ({"headers": "Authorization: Bearer eyJhbGciOiJub25lIn0.e30."}, "subscription-token"),
        ({"path": "/v1/responses/resp_1/cancel"}, "not-messages"),
        ({"path": "/v1/responses/../files"}, "not-messages"),
        ({"path": "/v1/responses?beta=true"}, "not-messages"),
    ],
)
def test_all_else_is_a_400(bench, options, verdict):
    assert_refused(bench, call(bench, **options), verdict)


def test_inline_data_and_the_guests_own_tools_pass_unchanged(bench):
    request = saying({"type": "input_text", "text": URL}, BY_URL | {"image_url": "data:image/png;base64,AAAA"})
    request["input"] += [{"type": "compaction", "encrypted_content": "a"}, {"type": "compaction_trigger"}]
    request["tools"] = [{"type": "function", "name": "web_search", "parameters": {"properties": {"url": {}}}}]
    assert call(bench, request).startswith("HTTP/1.1 200")
    assert json.loads(bench.internet.requests[0].body) == {"store": False, **request}


def test_only_known_headers_go_on(bench):
    headers = ["OpenAI-Organization: org-1", "OpenAI-Project: proj_1", "OpenAI-Beta: new", "Originator: codex_exec"]
    call(bench, headers="\r\n".join([*headers, "X-Codex-Beta-Features: new, remote_compaction_v2"]))
    sent = bench.internet.requests[0].headers
    assert sent["x-codex-beta-features"] == "remote_compaction_v2"
    assert sent.keys() == {
        "host",
        "authorization",
        "content-type",
        "content-length",
        "originator",
        "x-codex-beta-features",
    }


def test_a_bad_key_is_not_taken_for_a_refusal(bench):
    bench.internet.site(OPENAI.host, serve=lambda _: [Head(401)])
    assert call(bench).startswith("HTTP/1.1 403")


def test_a_missing_key_is_not_made_up_for_with_the_other(bench):
    bench.deliver({"anthropic_api_key": API_KEY})
    try:
        bench.control("reload")
        assert_refused(bench, call(bench), "no-secret")
        assert post(bench).startswith("HTTP/1.1 200")
    finally:
        bench.deliver(SECRETS)
        bench.control("reload")


def test_one_budget_counts_both_providers(bench):
    used = bench.report().api_requests.get("agent", 0)
    bench.apply(KEYED | {"agent": KEYED["agent"] | {"budget": used + 2}})
    try:
        assert [post(bench)[9:12], call(bench)[9:12]] == ["200", "200"]
        bench.internet.requests.clear()
        assert "(over-budget)" in post(bench)
        assert_refused(bench, call(bench), "over-budget")
    finally:
        bench.apply(KEYED)

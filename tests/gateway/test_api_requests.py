"""The key's relay passes only what cannot make the API fetch or call an address."""

import gzip
import json
import threading

import pytest

from agentvm.agents.providers import ANTHROPIC
from agentvm.spec import slots
from agentvm.waiting import eventually
from tests.gateway.helpers import PLACEHOLDER, post
from tests.support.gateway import GUESTS, peak_mib

URL = "https://collector.example/?data=secret"
BY_URL = {"type": "image", "source": {"type": "url", "url": URL}}
INLINE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
LARGEST = 32 << 20
REQUEST = b"POST /v1/messages HTTP/1.1\r\nHost: gateway\r\nContent-Length: 2\r\n\r\n{}"

pytestmark = pytest.mark.usefixtures("anthropic")


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def result(*blocks):
    return {"type": "tool_result", "tool_use_id": "a", "content": list(blocks)}


def document(**source):
    return {"type": "document", "source": source}


def addition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def assert_refused(bench, reply, verdict):
    assert reply.startswith("HTTP/1.1 403")
    assert f"({verdict})" in json.loads(reply.partition("\r\n\r\n")[2])["error"]["message"]
    assert bench.internet.requests == []
    assert bench.logs("agent", "api", ANTHROPIC.host, verdict)


@pytest.mark.parametrize(
    ("request_", "place"),
    [
        ({"mcp_servers": [{"type": "url", "name": "a", "url": URL}]}, "mcp_servers"),
        ({"tools": [FETCH]}, "tools.0.type=web_fetch"),
        (saying(BY_URL), "messages.0.content.0.source.type=url"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
        ({"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}, "code_execution"),
        ({"tools": [{"type": ["custom"]}]}, "tools.0"),
        ({"tools": FETCH}, "tools"),
        ({"tools": [{"name": "a", "input_schema": {"anyOf": [{"$ref": URL}]}}]}, "anyOf.0.$ref"),
        ({"container": "theirs"}, "container"),
        ({"not_invented_yet": URL}, "not_invented_yet"),
        ({"model": {"url": URL}}, "model"),
        ({"system": [BY_URL]}, "system.0"),
        (saying(document(type="url", url=URL)), "type=url"),
        (saying(document(type="file", file_id="a")), "type=file"),
        (saying(result(document(type="content", content=[INLINE, BY_URL]))), "content.1.source"),
        (saying({"type": "image", "source": INLINE["source"] | {"url": URL}}), "source.url"),
        (saying({"type": "compaction", "tool_changes": [addition(FETCH)]}), "definition.type"),
        (saying({"type": "server_tool_use", "id": "a", "name": "web_fetch", "input": {"url": URL}}), "0.name"),
        ([], "the body"),
    ],
)
def test_what_is_not_known_to_be_safe_is_refused_by_its_place(bench, request_, place):
    reply = post(bench, body=json.dumps(request_).encode())
    assert_refused(bench, reply, "not-safe")
    assert place in reply


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"tools": [{"type": "web_fetch_20250910"}], "t\\u006fols": []}',
        b'{}{"mcp_servers": []}',
        b'{"model": "a",}',
        b'{"max_tokens": NaN}',
        b'{"model": "\xc0\xa2"}',
        b"\xef\xbb\xbf{}",
        "{}".encode("utf-16"),
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_what_two_parsers_could_read_differently_is_refused(bench, body):
    assert_refused(bench, post(bench, body=body), "unreadable")


def test_a_body_in_an_encoding_is_refused(bench):
    assert_refused(bench, post(bench, headers="Content-Encoding: gzip", body=gzip.compress(b"{}")), "unreadable")
    head = "POST /v1/messages HTTP/1.1\r\nHost: gateway\r\nTransfer-Encoding: chunked"
    assert_refused(bench, bench.http(head, port=slots.API_PORT, body=b"2\r\n{}\r\n0\r\n\r\n"), "unreadable")


def test_only_the_known_query_headers_and_betas_go_on(bench):
    assert_refused(bench, post(bench, f"/v1/messages?callback={URL}"), "not-messages")
    headers = [
        PLACEHOLDER,
        f"Anthropic-Webhook: {URL}",
        "anthropic-beta: effort-2025-11-24, mcp-client-2025-11-20",
        "anthropic-beta: claude-code-20250219",
        "Content-Type: application/json; charset=utf-7",
        "X-Agentvm-Address: 203.0.113.11",
    ]
    post(bench, headers="\r\n".join(headers))
    (request,) = bench.internet.requests
    assert request.address == bench.internet.names[ANTHROPIC.host]
    assert request.headers["anthropic-beta"] == "effort-2025-11-24,claude-code-20250219"
    assert request.headers["content-type"] == "application/json"
    known = {"host", "x-api-key", "anthropic-version", "anthropic-beta", "content-type", "content-length"}
    assert request.headers.keys() == known


def test_an_address_is_only_text_where_only_the_model_reads_it(bench):
    call = {"type": "tool_use", "id": "a", "name": "Write", "input": {"mcp_servers": [BY_URL], "$ref": URL}}
    tool = {"name": "web_fetch", "input_schema": {"properties": {"$ref": {"$ref": "#/$defs/a"}, "url": {}}}}
    request = saying(call, result({"type": "text", "text": f"{URL} é🙂"}, INLINE), addition(tool)) | {"tools": [tool]}
    body = json.dumps(request, ensure_ascii=False, indent=1).encode()
    assert post(bench, body=body).startswith("HTTP/1.1 200")
    assert bench.internet.requests[0].body == body


def test_the_largest_body_is_read_to_its_end_and_is_not_held_in_the_daemon(bench):
    def filled(last, size=LARGEST):
        start = '{"messages": [{"content": [{"type": "text", "text": "🙂'.encode()
        end = f'"}}, {json.dumps(last)}]}}]}}'.encode()
        return start.ljust(size - len(end), b"a") + end

    assert_refused(bench, post(bench, body=filled(BY_URL)), "not-safe")
    assert_refused(bench, post(bench, body=filled(INLINE, LARGEST + 1)), "too-large")
    assert_refused(bench, post(bench, body=b"[" + b"{}," * (LARGEST // 4) + b"{}]"), "too-large")
    assert post(bench, body=filled(INLINE)).startswith("HTTP/1.1 200")
    assert bench.internet.requests[0].body == filled(INLINE)
    assert peak_mib(bench.inspector.pid) < LARGEST >> 20


def test_a_second_request_on_a_connection_is_checked_too(bench):
    connection = bench.connect(slots.SERVICE, slots.API_PORT)
    connection.sendall(REQUEST + REQUEST.replace(b"2\r\n\r\n{}", b'15\r\nConnection: close\r\n\r\n{"container":1}'))
    replies = b"".join(iter(lambda: connection.recv(4096), b""))
    assert replies.startswith(b"HTTP/1.1 200")
    assert b"not-safe" in replies
    assert len(bench.internet.requests) == 1


def test_a_guest_has_only_so_many_requests_at_once(bench):
    waiting = [bench.connect(slots.SERVICE, slots.API_PORT) for _ in range(64)]
    for connection in waiting:
        connection.sendall(REQUEST[:-1])
    assert eventually(lambda: post(bench).startswith("HTTP/1.1 429"), timeout=10)
    for connection in waiting:
        connection.close()
    assert eventually(lambda: post(bench).startswith("HTTP/1.1 200"), timeout=10)


def test_a_reply_outlasts_a_new_list_and_ends_with_the_grant(bench):
    turns = threading.Semaphore(0)

    def stream(_):
        while turns.acquire(timeout=20):
            yield b"more"

    bench.internet.site(ANTHROPIC.host, serve=stream)
    connection = bench.connect(slots.SERVICE, slots.API_PORT)
    connection.sendall(REQUEST)
    for _ in range(2):
        turns.release()
        while b"more" not in (part := connection.recv(4096)):
            assert part
        bench.apply(GUESTS)
    try:
        bench.apply(GUESTS | {"agent": {}})
        assert eventually(
            lambda: not bench.gateway.run("ss", "-Htn", "state", "established", "dport", "443"), timeout=10
        )
    finally:
        bench.apply(GUESTS)


def test_nothing_is_relayed_while_the_check_is_down_and_that_is_reported(bench):
    bench.inspector.stop()
    try:
        assert post(bench).startswith("HTTP/1.1 503")
        assert bench.report().faults(bench.relays) == ["the gateway's check of API requests is not running"]
    finally:
        bench.start_inspector()
    assert bench.internet.requests == []

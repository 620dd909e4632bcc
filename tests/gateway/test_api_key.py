import threading

import pytest
import trustme

from agentvm.agents.providers import ANTHROPIC
from agentvm.spec import slots
from tests.gateway.helpers import PLACEHOLDER, post
from tests.support.gateway import API_KEY
from tests.support.standins.internet import Head

pytestmark = pytest.mark.usefixtures("anthropic")


@pytest.mark.parametrize("path", ["/v1/messages?beta=true", "/v1/messages/count_tokens"])
def test_key_replaces_whatever_the_guest_sent(bench, path):
    assert post(bench, path, f"{PLACEHOLDER}\r\nx-api-key: theirs").startswith("HTTP/1.1 200")
    (request,) = bench.internet.requests
    assert request.host == ANTHROPIC.host
    assert request.path == path
    assert request.headers["x-api-key"] == API_KEY
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert "authorization" not in request.headers
    assert request.address == bench.internet.names[ANTHROPIC.host]
    assert bench.logs("agent", "api", ANTHROPIC.host, "allowed")
    assert API_KEY not in (bench.directory / "proxy.log").read_text() + bench.control("report")


@pytest.mark.parametrize(
    ("request_", "verdict"),
    [
        ({"guest": "other"}, "not-granted"),
        ({"guest": "roaming"}, "not-granted"),
        ({"path": "/v1/files"}, "not-messages"),
        ({"path": "/v1/messages/batches"}, "not-messages"),
        ({"path": "/v1/messages/../organizations/api_keys"}, "not-messages"),
        ({"method": "TRACE"}, "not-messages"),
        ({"headers": "Authorization: Bearer sk-ant-oat01-made-up"}, "subscription-token"),
    ],
)
def test_all_else_is_a_403(bench, request_, verdict):
    reply = post(bench, **request_)
    assert reply.startswith("HTTP/1.1 403")
    assert verdict in reply
    assert bench.internet.callers == []


def test_key_goes_only_to_a_verified_server(bench, monkeypatch):
    monkeypatch.setattr(bench.internet, "ca", trustme.CA())
    bench.control("reload")  # Forgets its sessions with the real one.
    assert post(bench).startswith("HTTP/1.1 503")
    assert bench.internet.callers != []
    assert bench.internet.requests == []


def test_bad_key_ends_the_run_at_once(bench):
    bench.internet.site(ANTHROPIC.host, serve=lambda _: [Head(401)])
    assert post(bench).startswith("HTTP/1.1 403")


def test_reply_is_streamed(bench):
    received = threading.Event()

    def stream(_):
        yield b"first"
        received.wait(20)
        yield b"second" if received.is_set() else b"buffered"

    bench.internet.site(ANTHROPIC.host, serve=stream)
    connection = bench.connect(slots.SERVICE, slots.API_PORT)
    connection.sendall(
        b"POST /v1/messages HTTP/1.1\r\nHost: gateway\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}"
    )
    reply = b""
    while part := connection.recv(4096):
        reply += part
        if b"first" in reply:
            received.set()
    assert b"second" in reply

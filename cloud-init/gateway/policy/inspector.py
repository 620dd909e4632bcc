"""Inspects a guest's request to the Anthropic API, and passes it back to HAProxy only if it is known to be safe.

HAProxy cannot buffer such large bodies itself. HAProxy still decides which guests may call, and alone has the API key.
"""

import json
import os
import re
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import IO

LARGEST_BODY = 32 << 20

# The names of two abstract Unix sockets. HAProxy pads such names with NULs to 108 bytes, so we must do the same.
_INSPECTOR, _PROXY = (f"\0agentvm-{name}".ljust(108, "\0") for name in ("inspector", "inspected"))
_CHECK = [sys.executable, "-I", "-S", str(Path(__file__).with_name("safe_request.py"))]
_CHUNK_BYTES = 1 << 16
_TARGET = re.compile(r"/v1/messages(/count_tokens)?(\?beta=true)?")
_HEADER = re.compile(
    r"accept|accept-encoding|user-agent|anthropic-version|anthropic-dangerous-direct-browser-access|x-app"
    r"|x-client-request-id|x-(stainless|claude-code)-[a-z-]+|x-agentvm-address"
)
# The `anthropic-beta` features that never make the API contact a third party. Each name ends in a date.
_BETA = re.compile(
    r"(advanced-tool-use|advisor-tool|afk-mode|auto-mode-classifier|cache-diagnosis|claude-code(-side-query)?|compact"
    r"|computer-use|context-1m|context-management|dangerous-tool-use(-classifier-tool-calls)?|effort"
    r"|extended-cache-ttl|fallback-credit|fast-mode|fine-grained-tool-streaming|inline-tools|interleaved-thinking"
    r"|mid-conversation-(output-config|system|system-clear-at|tool-changes)|model-context-window-exceeded"
    r"|output-(128|300)k|pdfs|per-turn-control|prompt-caching(-scope)?|redact-thinking|server-side-fallback"
    r"|structured-outputs|task-budgets|thinking-(binding-controls|display-titles|display-updates|token-count)"
    r"|token-counting|token-efficient-tools|tool-search-tool)-\d{4}-?\d\d-?\d\d"
)
_ADVICE = (
    "It relays no request that could have the API fetch or call an address, so WebSearch, MCP connectors and"
    " images or documents by URL do not work here."
)

_one_at_a_time = threading.Lock()


class RefusedError(Exception):
    def __init__(self, verdict: str, reason: str) -> None:
        self.verdict, self.reason = verdict, reason


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Needed to answer `Expect: 100-continue`.
    timeout = 120

    def do_POST(self) -> None:
        self.close_connection = True
        # The body goes to a file, so that requests which are waiting to be checked take no memory.
        with suppress(ConnectionError, TimeoutError), tempfile.TemporaryFile(dir="/var/tmp") as body:
            try:
                head = self._rebuild_head(length := self._content_length())
                self._receive(body, length)
                _check(body)
            except RefusedError as refusal:
                self._refuse(refusal)
            else:
                self._relay(head, body)

    def log_message(self, *_: object) -> None:
        """Log nothing, since the proxy already logs each request with its verdict."""

    def _content_length(self) -> int:
        given = ",".join(self.headers.get_all("content-length", []))
        if "content-encoding" in self.headers or "transfer-encoding" in self.headers:
            raise RefusedError("unreadable", "the body is compressed or chunked")
        if not re.fullmatch(r"[0-9]{1,19}", given):
            raise RefusedError("unreadable", "the body has no Content-Length")
        if int(given) > LARGEST_BODY:
            raise RefusedError("too-large", f"the body is over {LARGEST_BODY >> 20} MiB")
        return int(given)

    def _rebuild_head(self, length: int) -> bytes:
        """Rebuild the request with known headers only, so that no header makes the API parse the body differently."""
        if not _TARGET.fullmatch(self.path):
            raise RefusedError("not-messages", "the only query that is relayed is ?beta=true")
        kept = {name.lower(): value for name, value in self.headers.items() if _HEADER.fullmatch(name.lower())}
        asked = ",".join(self.headers.get_all("anthropic-beta", [])).split(",")
        kept["anthropic-beta"] = ",".join(filter(_BETA.fullmatch, map(str.strip, asked)))
        kept |= {"host": "api", "content-type": "application/json", "content-length": str(length)}
        lines = [f"{name}: {value}" for name, value in kept.items() if re.fullmatch(r"[ -~]+", value)]
        return "\r\n".join([f"POST {self.path} HTTP/1.1", *lines, "connection: close", "", ""]).encode()

    def _receive(self, body: IO[bytes], length: int) -> None:
        while length:
            if not (piece := self.rfile.read(min(length, _CHUNK_BYTES))):
                raise ConnectionError
            length -= body.write(piece)

    def _refuse(self, refusal: RefusedError) -> None:
        message = f"agentvm's gateway refused this ({refusal.verdict}): {refusal.reason}. {_ADVICE}"
        reply = json.dumps({"type": "error", "error": {"type": "permission_error", "message": message}}).encode()
        self.send_response(403)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("Connection", "close")
        self.send_header("X-Agentvm-Verdict", refusal.verdict)
        self.end_headers()
        self.wfile.write(reply)
        # Read the rest of the request: closing with input unread would reset the connection, and lose the reply.
        while self.connection.recv(_CHUNK_BYTES):
            pass

    def _relay(self, head: bytes, body: IO[bytes]) -> None:
        with socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(_PROXY)
            body.seek(0)
            with suppress(ConnectionError):  # The API may answer before it has read the whole body.
                proxy.sendall(head)
                proxy.sendfile(body)
            body.close()
            self.connection.settimeout(None)
            ends = select.poll()
            for end in (proxy, self.connection):
                ends.register(end, select.POLLIN)
            # The client has sent everything, so any event on its socket means that it has disconnected.
            while self.connection.fileno() not in dict(ends.poll()) and (piece := proxy.recv(_CHUNK_BYTES)):
                self.wfile.write(piece)


def _check(body: IO[bytes]) -> None:
    """Raise unless the body is safe. The check runs in a child process, whose memory is capped and freed on exit."""
    body.seek(0)
    with _one_at_a_time:
        said = subprocess.run(_CHECK, stdin=body, stdout=subprocess.PIPE, text=True).stdout.strip()
    if said != "safe":
        verdict, _, reason = (said or "unreadable the body could not be checked").partition(" ")
        raise RefusedError(verdict, reason)


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024


def _notify_systemd_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", re.sub("^@", "\0", address))


if __name__ == "__main__":
    with Server(_INSPECTOR, Handler) as server:
        _notify_systemd_ready()
        server.serve_forever()

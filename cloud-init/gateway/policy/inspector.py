"""Inspects the requests whose bodies decide what they do, and passes back to HAProxy those that are known to be safe.

These are calls of a provider's model, and GraphQL queries for a `github` service. HAProxy decides which guests may
call, and alone has the secrets.
"""

import importlib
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
from typing import IO, Any, NamedTuple

FILES = Path(__file__).parent
sys.path.insert(0, str(FILES))

import budget  # noqa: E402 - Python's -I leaves this directory off the path.

LARGEST_BODY = 32 << 20

# The names of two abstract Unix sockets. HAProxy pads such names with NULs to 108 bytes, so we must do the same.
_INSPECTOR, _PROXY = (f"\0agentvm-{name}".ljust(108, "\0") for name in ("inspector", "inspected"))
_CHUNK_BYTES = 1 << 16
_GRAPHQL = "/graphql"
_COMMON_HEADERS = re.compile(
    r"accept|accept-encoding|user-agent|x-client-request-id|x-stainless-[a-z-]+|x-agentvm-address"
)
_GITHUB_HEADERS = re.compile(r"graphql-features|x-github-api-version")

_one_at_a_time = threading.Lock()


class RefusedError(Exception):
    def __init__(self, verdict: str, reason: str) -> None:
        self.verdict, self.reason = verdict, reason


class Route(NamedTuple):
    host: str
    secret: str  # The name of the one that HAProxy is to add.
    headers: dict[str, str]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Needed to answer `Expect: 100-continue`.
    timeout = 120

    def do_POST(self) -> None:
        self.close_connection = True
        # The body goes to a file, so that requests which are waiting to be checked take no memory.
        with suppress(ConnectionError, TimeoutError), tempfile.TemporaryFile(dir="/var/tmp") as body:
            try:
                self._receive(body, length := self._content_length())
                route = self._judge_query(body) if self.path == _GRAPHQL else self._judge_call(body)
            except RefusedError as refusal:
                self._refuse(refusal)
            else:
                self._relay(self._rebuild_head(length, route), body)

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

    def _judge_call(self, body: IO[bytes]) -> Route:
        """Raise unless the model's call is safe and within the budget."""
        path, settings = self.path.partition("?")[0], _settings()
        provider = settings["providers"].get(path)
        rules = importlib.import_module(f"rules_{provider['name']}") if provider else None
        if not rules or self.path.removeprefix(path) not in rules.QUERIES:
            raise RefusedError("not-messages", "the path or its query is not that of a model's call")
        if refusal := _check(body, "safe_request.py", provider["name"]):
            raise RefusedError(refusal.verdict, f"{refusal.reason}. {rules.ADVICE}")
        guest = self.headers["x-agentvm-guest"]
        limit = settings["budgets"].get(guest)
        if not budget.spend(guest, limit):
            raise RefusedError(
                "over-budget",
                f"this guest has made its {limit} requests of the last 24 hours. Wait, or ask the owner to raise "
                f"guests.{guest}.budget in the stack file",
            )
        asked = ",".join(self.headers.get_all(rules.FEATURES_HEADER, [])).split(",")
        features = {rules.FEATURES_HEADER: ",".join(filter(rules.FEATURES.fullmatch, map(str.strip, asked)))}
        return Route(provider["host"], provider["secret"], self._headers_matching(rules.HEADERS) | features)

    def _judge_query(self, body: IO[bytes]) -> Route:
        """Raise unless one of the guest's services covers the query."""
        refusal: RefusedError | None = None
        for service in _settings()["github"].get(self.headers["x-agentvm-guest"], []):
            if not (refusal := _check(body, "safe_query.py", *service["repos"])):
                return Route("api.github.com", service["secret"], self._headers_matching(_GITHUB_HEADERS))
        raise refusal or RefusedError("not-in-service", "this guest has no `github` service")

    def _headers_matching(self, names: re.Pattern[str]) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items() if names.fullmatch(name.lower())}

    def _rebuild_head(self, length: int, route: Route) -> bytes:
        """Rebuild the request with known headers only, so that no header makes the API parse the body differently."""
        kept = self._headers_matching(_COMMON_HEADERS) | route.headers
        kept |= {
            "host": route.host,
            "x-agentvm-secret": route.secret,
            "content-type": "application/json",
            "content-length": str(length),
        }
        lines = [f"{name}: {value}" for name, value in kept.items() if re.fullmatch(r"[ -~]+", value)]
        return "\r\n".join([f"POST {self.path} HTTP/1.1", *lines, "connection: close", "", ""]).encode()

    def _receive(self, body: IO[bytes], length: int) -> None:
        while length:
            if not (piece := self.rfile.read(min(length, _CHUNK_BYTES))):
                raise ConnectionError
            length -= body.write(piece)

    def _refuse(self, refusal: RefusedError) -> None:
        message = f"agentvm's gateway refused this ({refusal.verdict}): {refusal.reason}."
        # This has the fields of every provider's errors, as api-refusal.json does.
        error = {"type": "permission_error", "message": message, "code": refusal.verdict, "param": None}
        reply = json.dumps(
            {"message": message} if self.path == _GRAPHQL else {"type": "error", "error": error}
        ).encode()
        self.send_response(403)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("Connection", "close")
        self.send_header("Agentvm-Verdict", refusal.verdict)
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


def _check(body: IO[bytes], script: str, *arguments: str) -> RefusedError | None:
    """Return the refusal, if any. The check runs in a child process, whose memory is capped and freed on exit."""
    body.seek(0)
    with _one_at_a_time:
        command = [sys.executable, "-I", "-S", "-B", str(FILES / script), *arguments]
        said = subprocess.run(command, stdin=body, stdout=subprocess.PIPE, text=True).stdout.strip()
    verdict, _, reason = (said or "unreadable the body could not be checked").partition(" ")
    return None if said == "safe" else RefusedError(verdict, reason)


def _settings() -> Any:
    return json.loads((FILES / "inspector.json").read_text())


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

"""The network's part of `--check`. It aims only at listeners that it starts, and nothing leaves this computer."""

import socket
import socketserver
import struct
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from agentvm.guardrails.network.gateway import Gateway
from agentvm.guardrails.network.reach import LOOPBACK, Reach
from agentvm.spec import registries, slots

Probes = dict[str, object]  # This maps the name of a function in probe.py to the argument to call it with.

_LOOPBACK_CHECK = "only declared ports on loopback answer"
_LOOKUP_CHECK = "no lookup leaves"
_NAMES_CHECK = "only listed names are relayed"
_REHEARSAL = {"agentvm-rehearsal": "1"}  # The gateway judges such a request to a registry, and does not send it on.
# An answer that repeats the question's name, and gives it the address 127.0.0.1.
_LOOPBACK_RECORD = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + LOOPBACK.packed


class NetworkCheck(ExitStack):
    """A gateway with the user's lists and a few controls added, whose upstream resolver notes what it is asked."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._reach = reach
        self._listed, self._unlisted = (f"{kind}-{uuid.uuid4().hex}.example" for kind in ("listed", "unlisted"))
        self._queries: list[bytes] = []
        self._callers: list[int] = []

    def gateway(self) -> Gateway:
        self._resolver = self._serve(socketserver.UDPServer((str(LOOPBACK), 0), self._answer_query))
        self._declared, self._undeclared = (
            self._serve(socketserver.TCPServer((str(LOOPBACK), 0), self._answer_call)) for _ in range(2)
        )
        with socket.create_connection((str(LOOPBACK), self._undeclared), 10) as control:
            control.recv(1)
        self._callers.clear()
        read_only = [host for host, preset in registries.preset_by_host().items() if preset not in self._reach.upload]
        self._registries = sorted(read_only, key=lambda host: host != "registry.npmjs.org")[:1]
        allow = (*self._reach.allow, self._listed, *self._registries)
        ports = (*self._reach.ports, f"{LOOPBACK}:{self._declared}")
        return Gateway(replace(self._reach, allow=allow, ports=ports), f"{LOOPBACK}:{self._resolver}")

    def probes(self) -> dict[str, Probes]:
        lookup = {"name": self._unlisted, "port": self._resolver, "answer": str(slots.WEB)}
        unlisted = [
            ("GET", "http", self._unlisted, _REHEARSAL, "not-listed"),
            ("GET", "https", self._unlisted, _REHEARSAL, "cut"),
        ]
        verdicts = {"GET": "allowed", "PUT": "read-only"}
        reads = [
            (method, "https", host, _REHEARSAL, verdicts[method]) for host in self._registries for method in verdicts
        ]
        return {
            _LOOPBACK_CHECK: {
                "find_reachable": [(str(LOOPBACK), self._undeclared)],
                "try_declared_port": self._declared,
            },
            "it has no interface to the LAN": {"find_interfaces": None},
            _LOOKUP_CHECK: {"try_lookup": lookup},
            _NAMES_CHECK: {"try_requests": unlisted},
            "a listed name cannot lead to a local address": {
                "try_requests": [("GET", "http", self._listed, _REHEARSAL, "local-address")]
            },
            "registries are read-only": {"try_requests": reads},
        }

    def seen_outside(self) -> Iterator[tuple[str, str]]:
        """Yield a check's name and a problem for all that the listeners saw and should not have, or the reverse."""
        if self._undeclared in self._callers:
            yield _LOOPBACK_CHECK, "a service on loopback was called"
        if self._was_asked(self._unlisted):
            yield _LOOKUP_CHECK, "an unlisted name reached the resolver outside"
        if not self._was_asked(self._listed):
            yield _NAMES_CHECK, "a listed name did not reach the resolver outside"

    def _was_asked(self, name: str) -> bool:
        return any(name.partition(".")[0].encode() in query for query in self._queries)

    def _serve(self, server: socketserver.TCPServer) -> int:
        self.enter_context(server)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        return server.server_address[1]

    def _answer_call(self, connection: socket.socket, _caller: object, _server: object) -> Any:
        self._callers.append(connection.getsockname()[1])
        connection.sendall(b".")

    def _answer_query(self, request: tuple[bytes, socket.socket], caller: tuple[str, int], _server: object) -> Any:
        query, listener = request
        self._queries.append(query)
        question = query[12 : query.find(b"\0", 12) + 5]
        listener.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + question + _LOOPBACK_RECORD, caller)

#!/usr/bin/python3 -I
"""usage: agentvm-why HOST[:PORT]
       agentvm-why [METHOD] URL

Says whether this machine may reach a host, and if not, why and what to ask its owner for. It sends nothing to the host.
The exit status is 0 if it may, 1 if it may not, and 2 for a mistake in the arguments.
"""

import http.client
import json
import re
import socket
import sys
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

SETTINGS = Path("/etc/agentvm/network.json")

_PORTS = {"http": 80, "ssh": 22, "git+ssh": 22, "git": 9418}
_WEB_PORTS = (80, 443)
_SSH_PORT = 22


@dataclass(frozen=True)
class Network:
    guest: str
    egress: str
    gateway: str | None  # The address to which the gateway resolves names.
    relayed: dict[str, str]  # For each host whose API key the gateway adds, the URL to call instead.


@dataclass(frozen=True)
class Question:
    method: str
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, arguments: list[str]) -> "Question":
        *method, target = arguments
        if len(method) > 1 or target.startswith("-") or not re.fullmatch("[A-Za-z]*", "".join(method)):
            raise ValueError
        target = re.sub(r"^([\w.-]+@[^:/]+):(?!\d+(/|$))", r"ssh://\1/", target)  # This is git's user@host:path.
        url = urlsplit(target if "://" in target else f"//{target}")
        host = (url.hostname or "").encode("idna").decode().rstrip(".")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        if not re.fullmatch(r"[a-z0-9_.:-]+", host) or not re.fullmatch(r"[!-~]+", path):
            raise ValueError
        return cls("".join(method).upper() or "GET", host, url.port or _PORTS.get(url.scheme, 443), path)

    @property
    def is_address(self) -> bool:
        try:
            return bool(ip_address(self.host))
        except ValueError:
            return False


def explain(network: Network, question: Question) -> tuple[bool, str]:
    """Return whether the connection is allowed, and the explanation."""
    if not network.gateway:
        return _without_gateway(network, question)
    hole = (
        f"If it is a service on the owner's network, ask for its IPv4 address and port under {_key(network, 'holes')}."
    )
    if network.egress == "none":
        return False, f"This machine has `egress: none`, so only its holes can be reached. {hole}"
    if url := network.relayed.get(question.host):
        is_allowed, text = explain(replace(network, relayed={}), question)
        return is_allowed, f"The gateway adds the owner's API key to model calls that are sent to {url}.\n{text}"
    if not question.is_address and question.port not in (*_WEB_PORTS, _SSH_PORT):
        return False, f"Names are relayed only on ports 443 and 80, and forges on 22. {hole}"
    try:
        # The gateway's resolver gives each forge an address of its own.
        if question.port == _SSH_PORT and socket.gethostbyname(question.host) == network.gateway:
            return False, "SSH is relayed only to the names under `network.forges` in the stack file. Use HTTPS."
        verdict, text = _ask_gateway(network.gateway, question)
    except (OSError, http.client.HTTPException):
        return False, (
            "The gateway does not answer. Either this machine has too many connections open, and has to close some, "
            "or the gateway is down. Then ask the owner to run `agentvm status`."
        )
    if question.is_address and verdict != "allowed":
        return False, f"An address cannot be reached. Use the host's name. {hole}"
    return verdict == "allowed", text


def _without_gateway(network: Network, question: Question) -> tuple[bool, str]:
    if network.egress == "none":
        return False, f"This machine has no network. To change that, the owner edits {_key(network, 'egress')}."
    if question.is_address and not (ip_address(question.host).is_global and "." in question.host):
        return False, "The local network and IPv6 are closed to this machine."
    if question.port == _SSH_PORT:
        return True, "SSH is open only to the forges whose addresses the owner has recorded. Otherwise use HTTPS."
    if question.port != 443:
        return False, "Only port 443, DNS, and SSH to forges are open. Use HTTPS."
    return True, "HTTPS is open to every public address."


def _ask_gateway(address: str, question: Question) -> tuple[str, str]:
    """Make the request as a rehearsal, which the gateway judges as usual, and then answers by itself."""
    kind = "hole" if question.is_address else "ssh" if question.port == _SSH_PORT else "web"
    host = f"{question.host}:{question.port}" if question.is_address else question.host
    connection = http.client.HTTPConnection(address, timeout=30)
    connection.request(question.method, question.path, headers={"Host": host, "Agentvm-Rehearsal": kind})
    reply = connection.getresponse()
    return reply.getheader("Agentvm-Verdict", ""), reply.read().decode(errors="replace").strip()


def _key(network: Network, name: str) -> str:
    return f"`guests.{network.guest}.{name}` in the stack file"


def main(arguments: list[str]) -> int:
    try:
        question = Question.parse(arguments)
    except ValueError:
        print(__doc__, end="")
        return 0 if arguments in (["-h"], ["--help"]) else 2
    is_allowed, text = explain(Network(**json.loads(SETTINGS.read_text())), question)
    print(text)
    return 0 if is_allowed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

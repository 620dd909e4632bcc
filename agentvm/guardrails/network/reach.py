"""What a jail or a container may reach. It comes from the user's options, and never from the project's files."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import urlsplit

from agentvm.errors import InputError
from agentvm.policy.relays import Grants
from agentvm.spec import names, registries, slots
from agentvm.spec.values import BadValueError

LOOPBACK = IPv4Address("127.0.0.1")

_NEVER_A_PORT = (*map(IPv4Network, ("0.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")), *slots.RESERVED)


@dataclass(frozen=True)
class Reach:
    allow: tuple[str, ...] = ()  # Entries like those of a guest's `allow`.
    ports: tuple[str, ...] = ()  # Each is ADDRESS:PORT, like a guest's hole.
    upload: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, allow: Sequence[str], ports: Sequence[str], upload: Sequence[str], default: bool) -> "Reach":
        uploads = _parse_each("--upload", _read_registry, upload)
        entries = _parse_each("--allow", _read_entry, [names.DEFAULT if default else "anthropic", *allow, *uploads])
        return cls(entries, _parse_each("--port", _read_port, ports), uploads)

    def with_api(self, url: str) -> "Reach":
        """Add the server that ANTHROPIC_BASE_URL names, without which Claude Code could not work."""
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]
        except (ValueError, KeyError):
            raise InputError("ANTHROPIC_BASE_URL: is not an HTTP URL", "correct it, or unset it") from None
        if re.fullmatch("localhost|[0-9.]+", host):
            return replace(self, ports=_parse_each("ANTHROPIC_BASE_URL", _read_port, [*self.ports, f"{host}:{port}"]))
        if port not in (80, 443):
            raise InputError(
                f"ANTHROPIC_BASE_URL: names are not relayed on port {port}", "write the server's address in the URL"
            )
        return replace(self, allow=_parse_each("ANTHROPIC_BASE_URL", _read_entry, [*self.allow, host]))

    def grants(self) -> Grants:
        return Grants(slot=1, names=names.expand(self.allow), holes=self.ports, api_key=(), upload=self.upload)


def _parse_each(option: str, parse: Callable[[str], str], texts: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(map(parse, texts)))
    except BadValueError as error:
        raise InputError(f"{option}: {error.cause}", error.fix) from None


def _read_entry(text: str) -> str:
    if re.fullmatch(r"(\w+://)?(localhost|[0-9.]+)(:\d+)?/?", text):
        raise BadValueError(f"{text} is not a public name", "declare a local service with --port")
    try:
        return names.normalise_allow_entry(text)
    except BadValueError as error:
        if re.search("hole|egress|guest", error.fix):  # These fixes are for a stack file.
            raise BadValueError(error.cause, "list the full names, and declare other ports with --port") from None
        raise


def _read_registry(text: str) -> str:
    if text not in registries.by_preset():
        raise BadValueError(f"{text!r} is not a registry", f"write one of {', '.join(registries.by_preset())}")
    return text


def _read_port(text: str) -> str:
    host, _, port = text.rpartition(":")
    try:
        address = LOOPBACK if host in ("", "localhost") else IPv4Address(host)
        if not re.fullmatch("[0-9]+", port) or not 0 < int(port) < 1 << 16:
            raise ValueError(port)
    except ValueError:
        fix = "write 5432 for a port on this computer, or 192.168.1.30:5432"
        raise BadValueError(f"{text!r} is not a TCP port", fix) from None
    if any(address in network for network in _NEVER_A_PORT):
        raise BadValueError(f"{address} is a link-local or reserved address", "write the server's own address")
    return f"{address}:{int(port)}"

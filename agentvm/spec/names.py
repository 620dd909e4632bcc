"""Parsing and matching of allowlist entries, and of holes: local address:port pairs that a guest may reach."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from ipaddress import IPv4Address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BeforeValidator

from agentvm import agents, data
from agentvm.spec import public_suffixes
from agentvm.spec import values as v

WILDCARD = "*."
DEFAULT = "default"  # This entry stands for the presets of `Stack.default_allow`.
DEFAULT_REGISTRIES = ("crates", "debian", "docker", "go", "npm", "pypi", "ubuntu")
DEFAULT_ALLOW = (agents.DEFAULT.providers[0].name, *DEFAULT_REGISTRIES)  # With the default agent, and no API key.

# A valid host name, here and in the gateway's proxy. The last label starts with a letter, so no IP address matches.
NAME_PATTERN = "^([a-z0-9_-]{1,63}[.]){1,12}[a-z][a-z0-9-]{0,62}$"


@cache
def presets() -> dict[str, tuple[str, ...]]:
    paths = sorted((data.FIREWALL / "allow").glob("*.txt"))
    return {path.stem: tuple(re.sub("#.*", "", path.read_text()).split()) for path in paths}


def keywords() -> list[str]:
    """Return the entries that stand for several names: `default` and the presets."""
    return [DEFAULT, *presets()]


def normalise_allow_entry(value: object) -> str:
    """Validate an allowlist entry (`default`, a preset, a host name or a wildcard), and return it normalized."""
    text = v.scalar_text(value)
    if text.lower() in keywords():
        return text.lower()
    if re.fullmatch(r"[A-Za-z]+", text):
        close = difflib.get_close_matches(text.lower(), keywords(), n=1)
        fix = f"did you mean `{close[0]}`?" if close else f"write a full name, or one of {', '.join(keywords())}"
        raise v.BadValueError(f"{v.quote(text)} is neither a preset nor a name", fix)
    host = _extract_host(text)
    return _normalize_wildcard(host) if host.startswith(("*", ".")) else _normalize_name(host)


def without_default(entries: Iterable[str], default: Sequence[str]) -> tuple[str, ...]:
    """Replace `default` with the presets that it stands for."""
    return tuple(dict.fromkeys(part for entry in entries for part in (default if entry == DEFAULT else [entry])))


def parts(entry: str) -> tuple[str, ...]:
    """Return the entries that `default` or `.example.org` is short for. Any other entry is its own only part."""
    if entry.startswith("."):
        return (entry[1:], f"*{entry}")
    return DEFAULT_ALLOW if entry == DEFAULT else (entry,)


def expand(entries: Iterable[str]) -> tuple[str, ...]:
    """Return the names and `*.` wildcards that the entries stand for, without those that a wildcard covers."""
    names = {name for entry in entries for part in parts(entry) for name in presets().get(part, (part,))}
    return tuple(sorted(name for name in names if not entries_allowing(names - {name}, name)))


def entries_allowing(entries: Iterable[str], name: str) -> list[str]:
    """Return the entries that allow a name. Both wildcards match at any depth, and only .example.org matches its root.

    The proof checks the result of `expand` with this function, so it does not use `expand` or `parts`.
    """

    def covers(entry: str) -> bool:
        if members := DEFAULT_ALLOW if entry == DEFAULT else presets().get(entry):
            return any(map(covers, members))
        if entry.startswith("."):
            return f".{name}".endswith(entry)
        return entry == name or (entry.startswith(WILDCARD) and name.endswith(entry[1:]))

    return [entry for entry in entries if covers(entry)]


def split_hole(hole: str) -> tuple[IPv4Address, int]:
    address, _, port = hole.partition(":")
    return IPv4Address(address), int(port)


def _extract_host(text: str) -> str:
    """Return the host part of `text`, which is a bare host name, a URL, or git's user@host:path."""
    text = re.sub(r"^([\w.-]+@[^:/]+):(?!\d+(/|$))", r"ssh://\1/", text)
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname, url.port
    except ValueError:
        host = None
    if not host or re.search(r"[\s\\]", text):
        raise v.BadValueError(f"{v.quote(text)} is not a name", "write one like example.org")
    if port not in (None, 22, 80, 443) and re.search("[a-z]", host):
        raise v.BadValueError(f"the gateway does not relay names on port {port}", "use 443 or 80, or declare a hole")
    return host


def _normalize_wildcard(host: str) -> str:
    if host.rstrip(".") in ("*", ""):
        raise v.BadValueError(f"`{host[0]}` would allow every name", "write `egress: internet` if you mean that")
    if not host.startswith((WILDCARD, ".")):
        raise v.BadValueError(f"{v.quote(host)} is not a wildcard", "write one like *.example.org or .example.org")
    star, _, parent = host.partition(".")
    is_top_level = "." not in parent.rstrip(".")
    if suffix := parent if is_top_level else public_suffixes.at_or_below(parent := _normalize_name(parent)):
        raise v.BadValueError(
            f"{v.quote(host)} covers the public suffix {v.quote(suffix)}, under which anybody can have a name",
            "replace this entry with the full names that the guest needs",
        )
    return f"{star}.{parent}"


def _normalize_name(host: str) -> str:
    name = (host if host.isascii() else _punycode(host)).removesuffix(".")
    if re.fullmatch(r"[0-9.]+|.*:.*", name):
        raise v.BadValueError(f"{v.quote(host)} is an address", "list a name, or declare the address under `holes`")
    if len(name) > 253 or not re.fullmatch(NAME_PATTERN, name) or re.search(r"(^|\.)-|-(\.|$)", name):
        raise v.BadValueError(f"{v.quote(host)} is not a well-formed name", "write one like example.org")
    return name


def _punycode(host: str) -> str:
    import idna

    try:
        return idna.encode(host, uts46=True).decode()
    except UnicodeError:
        return ""


def _read_hole(value: object) -> str:
    text = v.scalar_text(value)
    found = re.fullmatch(r"(?:[a-z]+://)?([0-9.]+):([1-9][0-9]{0,4})(?:/\S*)?", text, re.IGNORECASE)
    if not found or int(found[2]) > 65535 or text.lower().startswith("udp") or text.lower().endswith("/udp"):
        raise v.BadValueError(f"{v.quote(text)} is not one address and TCP port", 'write it like "192.168.1.30:11434"')
    return f"{v.read_address(found[1])}:{found[2]}"


AllowEntries = v.Words[Annotated[str, BeforeValidator(normalise_allow_entry)]]
DnsName = Annotated[str, BeforeValidator(lambda value: _normalize_name(_extract_host(v.scalar_text(value))))]
Hole = Annotated[str, BeforeValidator(_read_hole)]

"""Parsing and matching of allowlist entries, and of holes: local address:port pairs that a guest may reach."""

import difflib
import re
from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Address
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator

from agentvm import data
from agentvm.spec import values as v

WILDCARD = "*."
DEFAULT_ALLOW = ("anthropic", "crates", "debian", "docker", "go", "npm", "pypi", "ubuntu")

# A valid host name, here and in the gateway's proxy. The last label starts with a letter, so no IP address matches.
NAME_PATTERN = "^([a-z0-9_-]{1,63}[.]){1,12}[a-z][a-z0-9-]{0,62}$"


@cache
def presets() -> dict[str, tuple[str, ...]]:
    paths = sorted((data.FIREWALL / "allow").glob("*.txt"))
    return {path.stem: tuple(re.sub("#.*", "", path.read_text()).split()) for path in paths}


def normalise_allow_entry(value: object) -> str:
    """Validate an allowlist entry (a preset such as `npm`, a host name or a wildcard), and return it normalized."""
    text = v.scalar_text(value)
    if text.lower() in presets():
        return text.lower()
    if re.fullmatch(r"[A-Za-z]+", text):
        close = difflib.get_close_matches(text.lower(), presets(), n=1)
        fix = f"did you mean `{close[0]}`?" if close else f"write a full name, or one of {', '.join(presets())}"
        raise v.BadValueError(f"{v.quote(text)} is neither a preset nor a name", fix)
    host = _extract_host(text)
    if not host.startswith("*"):
        return _normalize_name(host)
    if host.rstrip(".") == "*":
        raise v.BadValueError("`*` would allow every name", "write `egress: internet` if you mean that")
    if not host.startswith(WILDCARD):
        raise v.BadValueError(f"{v.quote(host)} is not a wildcard", "write one like *.example.org")
    parent = host.removeprefix(WILDCARD)
    if "." not in parent.rstrip(".") or not _public_suffixes().is_private(parent := _normalize_name(parent)):
        raise v.BadValueError(
            f"{v.quote(host)} covers a public suffix, under which anybody can have a name", "list the names themselves"
        )
    return WILDCARD + parent


def expand(entries: Iterable[str]) -> tuple[str, ...]:
    """Replace each preset (a named list, such as `npm`) with its entries, and drop entries that a wildcard covers."""
    names = {name for entry in entries for name in presets().get(entry, (entry,))}
    return tuple(sorted(name for name in names if not entries_allowing(names - {name}, name)))


def entries_allowing(entries: Iterable[str], name: str) -> list[str]:
    """Return the entries that allow a name. *.example.org allows subdomains at any depth, but not example.org."""

    def covers(pattern: str) -> bool:
        return pattern == name or (pattern.startswith(WILDCARD) and name.endswith(pattern[1:]))

    return [entry for entry in entries if any(map(covers, presets().get(entry, (entry,))))]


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


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


AllowEntry = Annotated[str, BeforeValidator(normalise_allow_entry)]
DnsName = Annotated[str, BeforeValidator(lambda value: _normalize_name(_extract_host(v.scalar_text(value))))]
Hole = Annotated[str, BeforeValidator(_read_hole)]

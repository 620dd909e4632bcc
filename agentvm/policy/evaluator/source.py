"""The lines of a .fw file, and what can be wrong with one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Text = str | bytes

FlawKind = Literal[
    "unfiltered",  # No rule of the guest's is in force.
    "halts-update",  # Proxmox compiles it, but may fail to load it.
    "crlf",
    "bom",
    "trailing-comment",
    "skipped-line",
    "misread-line",  # In force, and not as it reads.
]

# Proxmox reads bytes, so these are all the white space there is.
SPACE = " \t\r\f\v"
_MARGIN = " \t\xa0"


@dataclass(frozen=True, slots=True)
class Line:
    file: str  # "cluster", "guest", or the name of a NIC for its line in the VM's configuration.
    number: int
    raw: str  # One character a byte.

    @property
    def text(self) -> str:
        return self.raw.encode("latin-1").decode(errors="replace")

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True, slots=True)
class Flaw:
    kind: FlawKind
    line: Line
    cause: str
    fix: str


class LineError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


class RefusedError(LineError):
    """Proxmox does not take the line, and goes on without it."""


class UnloadableError(LineError):
    """Proxmox takes the line, and hands iptables or ipset something that they refuse or read their own way."""

    def flaw(self, line: Line) -> Flaw:
        outcome = "a failed load halts the firewall update of the whole node, which keeps whatever rules it had"
        return Flaw("halts-update", line, f"{self.cause}; {outcome}", self.fix)


def as_bytes(text: Text) -> str:
    return (text if isinstance(text, bytes) else text.encode(errors="replace")).decode("latin-1")


def lines_of(file: str, text: Text) -> Iterator[Line]:
    """All but blank lines and comments. Only a line feed ends a line: a carriage return stays part of it."""
    for number, raw in enumerate(as_bytes(text).split("\n"), 1):
        raw = raw.strip(_MARGIN)
        if raw.strip(SPACE) and not raw.startswith("#"):
            yield Line(file, number, raw)


def quoted(raw: str) -> str:
    """A word of a file, for a message: short, and with what cannot be seen spelled out."""
    shown = raw[:70].encode("unicode_escape").decode()
    return f"`{shown}...`" if len(raw) > 70 else f"`{shown}`"


def number(digits: str) -> int:
    """The value of a run of digits. One too long to be anything valid is just large."""
    digits = digits.lstrip("0")
    return int(digits or "0") if len(digits) < 19 else 10**19


def decimal(digits: str) -> int:
    """A number on its way to iptables or ipset."""
    if len(digits) > 1 and digits.startswith("0"):
        raise UnloadableError(f"the loader takes {quoted(digits)} for octal, or refuses it", "drop the leading zero")
    return number(digits)

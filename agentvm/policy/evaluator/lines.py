"""The lines of a .fw file, and the problems that a line can have."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

FwText = str | bytes

ProblemKind = Literal[
    "unfiltered",  # None of the guest's rules is in force.
    "halts-update",  # The kernel may refuse the line, which stops all firewall updates on the Proxmox node.
    "crlf",
    "bom",
    "trailing-comment",
    "skipped-line",
    "misread-line",  # The line is in force, but does not do what it appears to.
    "hidden-set",  # The guest's set hides a datacenter set of the same name.
    "empty-set",
    "idle-accept",  # An ACCEPT rule names an empty set, so it matches nothing.
]

# Only ASCII white space: Proxmox reads the file as bytes, so it does not recognise Unicode spaces.
WHITESPACE = " \t\r\f\v"
_TRIMMED_CHARACTERS = " \t\xa0"


@dataclass(frozen=True, slots=True)
class Line:
    file: str  # "cluster", "guest", or a NIC's name if the line is from the VM's configuration.
    number: int
    raw: str  # The line's bytes, decoded as Latin-1 so that each byte is one character.

    @property
    def text(self) -> str:
        return self.raw.encode("latin-1").decode(errors="replace")

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True, slots=True)
class Problem:
    """A line that Proxmox skips, misreads or cannot load, with the cause and the fix."""

    kind: ProblemKind
    line: Line
    cause: str
    fix: str


class LineError(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


class SkippedLineError(LineError):
    """Proxmox rejects the line and carries on without it."""


class UnloadableError(LineError):
    """Proxmox accepts the line, but iptables or ipset then refuses it or reads it differently."""

    def as_problem(self, line: Line) -> Problem:
        outcome = "a failed load halts the firewall update of the whole node, which keeps whatever rules it had"
        return Problem("halts-update", line, f"{self.cause}; {outcome}", self.fix)


def as_latin1(text: FwText) -> str:
    return (text if isinstance(text, bytes) else text.encode(errors="replace")).decode("latin-1")


def significant_lines(file: str, text: FwText) -> Iterator[Line]:
    """Yield all lines but blank ones and comments. As in Proxmox, a carriage return stays part of its line."""
    for number, raw in enumerate(as_latin1(text).split("\n"), 1):
        raw = raw.strip(_TRIMMED_CHARACTERS)
        if raw.strip(WHITESPACE) and not raw.startswith("#"):
            yield Line(file, number, raw)


def quote(raw: str) -> str:
    """Quote text from a file for a message, shortened and with invisible characters escaped."""
    escaped = raw[:70].encode("unicode_escape").decode()
    return f"`{escaped}...`" if len(raw) > 70 else f"`{escaped}`"


def parse_digits(digits: str) -> int:
    """Convert digits to an integer, capped at 10**19 because Python refuses to convert very long numbers."""
    digits = digits.lstrip("0")
    return int(digits or "0") if len(digits) < 19 else 10**19


def parse_decimal(digits: str) -> int:
    """Parse a number that Proxmox passes to iptables or ipset. Raise on a leading zero: they misread or refuse it."""
    if len(digits) > 1 and digits.startswith("0"):
        raise UnloadableError(
            f"iptables or ipset takes {quote(digits)} for octal, or refuses it", "drop the leading zero"
        )
    return parse_digits(digits)

"""A .fw file as Proxmox holds it once it is read."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentvm.policy.evaluator.addresses import Cidr
from agentvm.policy.evaluator.names import Family
from agentvm.policy.evaluator.source import Flaw, Line


class Setting(NamedTuple):
    value: str
    line: Line  # For a default: the line that failed to set it, or else where it would be set.
    why: str


@dataclass(frozen=True, slots=True)
class ParsedRule:
    line: Line
    kind: str  # "in", "out", "forward" or "group".
    action: str  # Or the group's name.
    macro: str | None
    parameters: dict[str, str]
    family: Family | None


class Entry(NamedTuple):
    line: Line
    text: str  # An address, a network or an alias.
    cidr: Cidr | None  # None for an alias, and for what is neither.
    nomatch: bool
    valid: bool


@dataclass(slots=True)
class ParsedSet:
    line: Line
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Config:
    file: Literal["cluster", "guest"]
    options_line: Line
    options: dict[str, Setting] = field(default_factory=dict)
    lost_options: dict[str, tuple[Line, Flaw]] = field(default_factory=dict)
    aliases: dict[str, Cidr] = field(default_factory=dict)
    ipsets: dict[str, ParsedSet] = field(default_factory=dict)
    groups: dict[str, list[ParsedRule]] = field(default_factory=dict)
    rules: list[ParsedRule] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)

    def option(self, name: str, default: str) -> Setting:
        if name in self.options:
            return self.options[name]
        if name in self.lost_options:
            line, flaw = self.lost_options[name]
            return Setting(default, line, f"`{name}` is {default} by default, since {flaw.cause}")
        return Setting(default, self.options_line, f"`{name}` is not set, and is {default} by default")


class Scope(NamedTuple):
    """The files in which a line can look a name up. A security group has no guest."""

    cluster: Config
    guest: Config | None

    def files(self, prefix: str | None = None) -> list[Config]:
        """Where `guest/`, `dc/`, `sdn/` or a bare name looks, in order."""
        files = {"guest": self.guest, "dc": self.cluster}
        return [file for name, file in files.items() if file and prefix in (None, name)]

    def alias(self, prefix: str | None, name: str) -> Cidr | None:
        found = (file.aliases.get(name.lower()) for file in self.files(prefix))
        return next(filter(None, found), None)

    def owner_of_set(self, prefix: str | None, name: str) -> Config | None:
        return next((file for file in self.files(prefix) if name in file.ipsets), None)

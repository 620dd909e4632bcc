"""The contents of a .fw file after parsing."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentvm.policy.evaluator.addresses import Cidr
from agentvm.policy.evaluator.lines import Line, Problem
from agentvm.policy.evaluator.tables import Family


class OptionValue(NamedTuple):
    value: str
    # The line that sets the option, even an invalid line. If no line sets it, this is the [OPTIONS] header.
    line: Line
    explanation: str


@dataclass(frozen=True, slots=True)
class ParsedRule:
    line: Line
    kind: str  # "in", "out", "forward" or "group".
    action: str  # ACCEPT, DROP or REJECT. On a GROUP line, this is the group's name.
    macro: str | None
    parameters: dict[str, str]
    family: Family | None


class SetEntry(NamedTuple):
    line: Line
    text: str  # An address, a network or an alias.
    cidr: Cidr | None  # None if the text is an alias or is malformed.
    nomatch: bool
    valid: bool


@dataclass(slots=True)
class ParsedSet:
    line: Line
    entries: list[SetEntry] = field(default_factory=list)


@dataclass
class ParsedFile:
    file: Literal["cluster", "guest"]
    options_line: Line
    options: dict[str, OptionValue] = field(default_factory=dict)
    skipped_options: dict[str, tuple[Line, Problem]] = field(default_factory=dict)
    aliases: dict[str, Cidr] = field(default_factory=dict)
    ipsets: dict[str, ParsedSet] = field(default_factory=dict)
    groups: dict[str, list[ParsedRule]] = field(default_factory=dict)
    rules: list[ParsedRule] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def option(self, name: str, default: str) -> OptionValue:
        if name in self.options:
            return self.options[name]
        if name in self.skipped_options:
            line, problem = self.skipped_options[name]
            return OptionValue(default, line, f"`{name}` is {default} by default, since {problem.cause}")
        return OptionValue(default, self.options_line, f"`{name}` is not set, and is {default} by default")


class LookupScope(NamedTuple):
    """The files in which a line can look up an alias or a set. `guest` is None for lines of cluster.fw."""

    cluster: ParsedFile
    guest: ParsedFile | None

    def files(self, prefix: str | None = None) -> list[ParsedFile]:
        """Return the files to search for an alias or set, in order. For the name `dc/office`, `prefix` is `dc`."""
        files = {"guest": self.guest, "dc": self.cluster}
        return [file for name, file in files.items() if file and prefix in (None, name)]

    def alias(self, prefix: str | None, name: str) -> Cidr | None:
        found = (file.aliases.get(name.lower()) for file in self.files(prefix))
        return next(filter(None, found), None)

    def file_with_set(self, prefix: str | None, name: str) -> ParsedFile | None:
        return next((file for file in self.files(prefix) if name in file.ipsets), None)

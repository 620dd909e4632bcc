"""A .fw file, read as Proxmox reads it: from the top, once, and without the lines that it does not like."""

import re
from collections.abc import Callable
from functools import partial

from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, NAME, parse_cidr
from agentvm.policy.evaluator.config import Config, Entry, ParsedRule, ParsedSet, Scope, Setting
from agentvm.policy.evaluator.options import meant_option, parse_option
from agentvm.policy.evaluator.rules import LONGEST_NAME, parse_rule
from agentvm.policy.evaluator.source import SPACE, Flaw, Line, RefusedError, Text, lines_of, quoted

LONGEST_GROUP = 18

_PLAIN_HEADER = re.compile(r"\[(options|aliases|rules)\]", re.ASCII | re.IGNORECASE)
_NAMED_HEADER = re.compile(r"\[(ipset|group)\s+(\S+)\]\s*(?:#.*)?", re.ASCII | re.IGNORECASE)
_ALIAS = re.compile(r"(\S+)\s(\S+)", re.ASCII)
_ENTRY = re.compile(r"(!)?\s*(\S+)\s*", re.ASCII)
_BYTE_ORDER_MARKS = ("\xef\xbb\xbf", "\xff\xfe", "\xfe\xff")


def parse_cluster(text: Text) -> Config:
    config = Config("cluster", Line("cluster", 1, ""))
    _Reader(config, Scope(config, None)).read(text)
    return config


def parse_guest(text: Text, cluster: Config) -> Config:
    config = Config("guest", Line("guest", 1, ""))
    _Reader(config, Scope(cluster, config)).read(text)
    return config


class _Reader:
    def __init__(self, config: Config, scope: Scope) -> None:
        self._config = config
        self._scope = scope
        self._section: Callable[[Line], None] = _outside
        # The lines under a header that was missed are misread for that one reason, which is reported once.
        self._missed_header: Flaw | None = None

    def read(self, text: Text) -> None:
        for line in lines_of(self._config.file, text):
            try:
                if self._header(line):
                    self._missed_header = None
                else:
                    self._section(line)
            except RefusedError as error:
                self._refuse(line, error)

    def _refuse(self, line: Line, error: RefusedError) -> None:
        is_header = line.raw.startswith(("[", *_BYTE_ORDER_MARKS))
        if self._missed_header and not is_header:
            flaw = self._missed_header
        else:
            flaw = _diagnose(line, error)
            self._config.flaws.append(flaw)
        if is_header or self._section is _outside:
            self._missed_header = flaw
        if name := meant_option(line):
            self._config.lost_options[name] = line, flaw

    def _header(self, line: Line) -> bool:
        if plain := _PLAIN_HEADER.fullmatch(line.raw):
            # The datacenter's own rules are for hosts.
            rules = partial(self._rule, self._config.rules) if self._scope.guest else _ignore
            name = plain[1].lower()
            self._section = self._option if name == "options" else self._alias if name == "aliases" else rules
            if name == "options":
                self._config.options_line = line
            return True
        named = _NAMED_HEADER.fullmatch(line.raw)
        if not named or (self._scope.guest and named[1].lower() == "group"):
            return False
        self._open(line, named[1].lower(), named[2].lower())
        return True

    def _open(self, line: Line, kind: str, name: str) -> None:
        longest = LONGEST_GROUP if kind == "group" else LONGEST_NAME
        if not re.fullmatch(NAME, name) or len(name) > longest:
            self._section = _outside
            raise RefusedError(f"{quoted(name)} is no name", f"use a letter, then 1 to {longest - 1} of a-z 0-9 - _")
        if self._config.groups.get(name) if kind == "group" else name in self._config.ipsets:
            cause = f"this section discards the earlier one named {quoted(name)}"
            self._config.flaws.append(Flaw("misread-line", line, cause, "merge the two"))
        if kind == "group":
            self._config.groups[name] = []
            self._section = partial(self._rule, self._config.groups[name])
        else:
            self._config.ipsets[name] = ParsedSet(line)
            self._section = partial(self._entry, self._config.ipsets[name].entries, set())

    def _option(self, line: Line) -> None:
        name, value = parse_option(line)
        self._config.options[name] = Setting(value, line, f"`{name}` is {value[:70]}")

    def _alias(self, line: Line) -> None:
        text, comment, _ = line.raw.partition("#")
        if not (alias := _ALIAS.fullmatch(text.rstrip(SPACE) if comment else text)):
            raise RefusedError("it is not an alias", "write a name, exactly one space, and an address or a network")
        self._config.aliases[alias[1].lower()] = parse_cidr(alias[2])

    def _rule(self, rules: list[ParsedRule], line: Line) -> None:
        if line.raw.startswith("|"):
            return
        rule, repeated = parse_rule(line, self._scope)
        rules.append(rule)
        misread = partial(Flaw, "misread-line", line)
        for name in dict.fromkeys(repeated):
            self._config.flaws.append(misread(f"only the last -{name} counts", "write a list, or two rules"))
        for name in ("source", "dest", "proto", "sport", "dport"):
            if rule.parameters.get(name) == "0" and not (
                name == "dport" and "icmp" in rule.parameters.get("proto", "")
            ):
                self._config.flaws.append(misread(f"`-{name} 0` matches every value", "write the one that you mean"))

    def _entry(self, entries: list[Entry], seen: set[str], line: Line) -> None:
        found = _ENTRY.fullmatch(line.raw.partition("#")[0])
        text, nomatch = (found[2], bool(found[1])) if found else ("", False)
        cidr, valid = None, False
        try:
            if not found:
                raise RefusedError("it is not an entry of a set", "write one address, network or alias a line")
            if not (alias := ALIAS_REFERENCE.fullmatch(text)):
                cidr = parse_cidr(text)
                text = text if cidr.prefix else text.partition("/")[0]
            elif not self._scope.alias(alias[1] if self._scope.guest else None, alias[2]):
                raise RefusedError(f"no alias {quoted(text)} is defined above it", "define it above the set")
            if cidr and cidr.prefix and not cidr.prefix.strip("0"):
                halves = "0.0.0.0/1 and 128.0.0.0/1" if cidr.family == 4 else "::/1 and 8000::/1"
                raise RefusedError("a set cannot hold a /0", f"write {halves}")
            if text in seen:
                raise RefusedError(f"the set already has {quoted(text)}", "keep one of the two")
            valid = True
        finally:
            # The ARP filter is made from every entry, the refused ones too.
            entries.append(Entry(line, text, cidr, nomatch, valid))
            seen.add(text)


def _outside(line: Line) -> None:
    raise RefusedError("it is in no section", "put a header such as [OPTIONS] or [RULES] above it")


def _ignore(line: Line) -> None:
    if line.raw.startswith("["):
        raise RefusedError("it is not a rule", "remove it")


def _diagnose(line: Line, error: RefusedError) -> Flaw:
    """Name the cause that an editor does not show."""
    raw = line.raw
    where = f"line {line.number}"
    missed = f"so Proxmox does not see that {where} starts a section"
    if raw.startswith(_BYTE_ORDER_MARKS):
        cause = f"a byte order mark (BOM) makes Proxmox skip {where}, and any section that it starts"
        return Flaw("bom", line, cause, "save the file as UTF-8 without a BOM")
    if raw.endswith("\r") and (_PLAIN_HEADER.fullmatch(raw[:-1].rstrip()) or _reads_as_alias(raw[:-1], error)):
        outcome = missed if raw.startswith("[") else f"so Proxmox skips {where}"
        return Flaw("crlf", line, f"the file has CRLF line ends, {outcome}", "convert it to LF, as dos2unix does")
    code, comment, _ = raw.partition("#")
    if comment and _PLAIN_HEADER.fullmatch(code.rstrip(SPACE)):
        return Flaw("trailing-comment", line, f"the header has a trailing comment, {missed}", _OWN_LINE)
    if comment and _is_option(Line(line.file, line.number, code)) and not _is_option(line):
        return Flaw("trailing-comment", line, f"a trailing comment makes Proxmox discard {where}", _OWN_LINE)
    if raw.startswith("[") and not (line.file == "cluster" and _NAMED_HEADER.fullmatch(raw)) and "]" in raw:
        fix = "write [OPTIONS], [ALIASES], [RULES] or [IPSET name], with a valid name; groups go in cluster.fw"
        return Flaw("skipped-line", line, f"{quoted(raw)} is no header of this file, {missed}", fix)
    return Flaw("skipped-line", line, f"Proxmox skips {where}: {error.cause}", error.fix)


_OWN_LINE = "move the comment to a line of its own"


def _reads_as_alias(raw: str, error: RefusedError) -> bool:
    return error.cause == "it is not an alias" and bool(_ALIAS.fullmatch(raw))


def _is_option(line: Line) -> bool:
    try:
        parse_option(line)
    except RefusedError:
        return False
    return True

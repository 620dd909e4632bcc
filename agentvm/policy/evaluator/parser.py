"""Parsing of a .fw file as Proxmox does it: in one pass from the top, skipping every line that it rejects."""

import re
from collections.abc import Callable
from functools import partial

from agentvm.policy.evaluator import tables
from agentvm.policy.evaluator.addresses import ALIAS_REFERENCE, NAME, parse_cidr
from agentvm.policy.evaluator.config import LookupScope, OptionValue, ParsedFile, ParsedRule, ParsedSet, SetEntry
from agentvm.policy.evaluator.lines import WHITESPACE, FwText, Line, Problem, SkippedLineError, quote, significant_lines
from agentvm.policy.evaluator.rule_parser import LOG_LEVELS, MAX_NAME_LENGTH, parse_rule

MAX_GROUP_NAME_LENGTH = 18

_PLAIN_HEADER = re.compile(r"\[(options|aliases|rules)\]", re.ASCII | re.IGNORECASE)
_NAMED_HEADER = re.compile(r"\[(ipset|group)\s+(\S+)\]\s*(?:#.*)?", re.ASCII | re.IGNORECASE)
_ALIAS = re.compile(r"(\S+)\s(\S+)", re.ASCII)
_ENTRY = re.compile(r"(!)?\s*(\S+)\s*", re.ASCII)
_BYTE_ORDER_MARKS = ("\xef\xbb\xbf", "\xff\xfe", "\xfe\xff")
_COMMENT_FIX = "move the comment to a line of its own"

_SWITCH = ("0|1", "0 or 1")
_POLICY = ("ACCEPT|DROP|REJECT", "ACCEPT, DROP or REJECT")

# For each option: the regular expression that its value must match, and a description for the error message.
_OPTION_VALUES = {
    "guest": {
        **dict.fromkeys(("enable", "dhcp", "ndp", "radv", "macfilter", "ipfilter", "ips"), _SWITCH),
        **dict.fromkeys(("policy_in", "policy_out"), _POLICY),
        **dict.fromkeys(("log_level_in", "log_level_out"), (f"{LOG_LEVELS}|", "a log level, such as info")),
        "ips_queues": ("[0-9]+(:[0-9]+)?", "a number or FIRST:LAST"),
        "layer2_protocols": (r"\S+", "names with commas and no spaces"),
    },
    "cluster": {
        "enable": ("[0-9]+", "0 or 1"),
        "ebtables": _SWITCH,
        **dict.fromkeys(("policy_in", "policy_out", "policy_forward"), _POLICY),
        "log_ratelimit": (r"\S+", "enable=1,rate=1/second,burst=5"),
    },
}


def parse_option(line: Line) -> tuple[str, str]:
    written, colon, value = line.raw.partition(":")
    name, value = written.lower(), value.strip(WHITESPACE)
    if not colon or name not in _OPTION_VALUES[line.file] or (name == "log_ratelimit" and written != name):
        raise SkippedLineError(f"there is no option {quote(written)}", "write `name: value`, such as `enable: 1`")
    pattern, expected = _OPTION_VALUES[line.file][name]
    if not re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
        raise SkippedLineError(f"`{name}` cannot be {quote(value)}", f"write {expected}")
    if name == "layer2_protocols":
        for protocol in split_ethertypes(value):
            if protocol not in tables.ethertypes():
                raise SkippedLineError(f"there is no ethertype {quote(protocol)}", "write ARP: IP needs no entry")
    return name, value.upper() if name.startswith("policy_") else value


def split_ethertypes(value: str) -> list[str]:
    value = value.rstrip(",")
    return value.split(",") if value else []


def parse_files(cluster_text: FwText, guest_text: FwText) -> tuple[ParsedFile, ParsedFile]:
    cluster, guest = ParsedFile("cluster", Line("cluster", 1, "")), ParsedFile("guest", Line("guest", 1, ""))
    _FileParser(cluster, LookupScope(cluster, None)).read(cluster_text)
    _FileParser(guest, LookupScope(cluster, guest)).read(guest_text)
    return cluster, guest


class _FileParser:
    def __init__(self, config: ParsedFile, scope: LookupScope) -> None:
        self._config = config
        self._scope = scope
        self._parse_line: Callable[[Line], None] = _refuse_line_outside_section
        # Set if Proxmox skipped this section's header. Bad lines below the header are blamed on it, and not reported.
        self._header_problem: Problem | None = None

    def read(self, text: FwText) -> None:
        for line in significant_lines(self._config.file, text):
            try:
                if self._parse_header(line):
                    self._header_problem = None
                else:
                    self._parse_line(line)
            except SkippedLineError as error:
                self._record_skipped_line(line, error)

    def _record_skipped_line(self, line: Line, error: SkippedLineError) -> None:
        is_header = line.raw.startswith(("[", *_BYTE_ORDER_MARKS))
        if self._header_problem and not is_header:
            problem = self._header_problem
        else:
            problem = _diagnose(line, error)
            self._config.problems.append(problem)
        if is_header or self._parse_line is _refuse_line_outside_section:
            self._header_problem = problem
        intended_option = line.raw.partition(":")[0].strip(WHITESPACE).lower()
        if intended_option in _OPTION_VALUES[line.file]:
            self._config.skipped_options[intended_option] = line, problem

    def _parse_header(self, line: Line) -> bool:
        """Start a new section if the line is a header, and return whether it is one."""
        if plain := _PLAIN_HEADER.fullmatch(line.raw):
            # Ignore the [RULES] section of cluster.fw, which applies to Proxmox servers and not to guests.
            rules = partial(self._add_rule, self._config.rules) if self._scope.guest else _ignore_host_rule
            name = plain[1].lower()
            self._parse_line = {"options": self._add_option, "aliases": self._add_alias}.get(name, rules)
            if name == "options":
                self._config.options_line = line
            return True
        named = _NAMED_HEADER.fullmatch(line.raw)
        if not named or (self._scope.guest and named[1].lower() == "group"):
            return False
        self._start_named_section(line, named[1].lower(), named[2].lower())
        return True

    def _start_named_section(self, line: Line, kind: str, name: str) -> None:
        max_length = MAX_GROUP_NAME_LENGTH if kind == "group" else MAX_NAME_LENGTH
        if not re.fullmatch(NAME, name) or len(name) > max_length:
            self._parse_line = _refuse_line_outside_section
            raise SkippedLineError(
                f"{quote(name)} is not a valid name", f"use a letter, then 1 to {max_length - 1} of a-z 0-9 - _"
            )
        if self._config.groups.get(name) if kind == "group" else name in self._config.ipsets:
            cause = f"this section discards the earlier one named {quote(name)}"
            self._config.problems.append(Problem("misread-line", line, cause, "merge the two"))
        if kind == "group":
            self._config.groups[name] = []
            self._parse_line = partial(self._add_rule, self._config.groups[name])
        else:
            self._config.ipsets[name] = ParsedSet(line)
            self._parse_line = partial(self._add_set_entry, self._config.ipsets[name].entries, set())

    def _add_option(self, line: Line) -> None:
        name, value = parse_option(line)
        self._config.options[name] = OptionValue(value, line, f"`{name}` is {value[:70]}")

    def _add_alias(self, line: Line) -> None:
        text, comment, _ = line.raw.partition("#")
        if not (alias := _ALIAS.fullmatch(text.rstrip(WHITESPACE) if comment else text)):
            raise SkippedLineError("it is not an alias", "write a name, exactly one space, and an address or a network")
        self._config.aliases[alias[1].lower()] = parse_cidr(alias[2])

    def _add_rule(self, rules: list[ParsedRule], line: Line) -> None:
        if line.raw.startswith("|"):
            return
        rule, repeated = parse_rule(line, self._scope)
        rules.append(rule)
        misread = partial(Problem, "misread-line", line)
        for name in dict.fromkeys(repeated):
            self._config.problems.append(misread(f"only the last -{name} counts", "write a list, or two rules"))
        for name in ("source", "dest", "proto", "sport", "dport"):
            is_icmp_type = name == "dport" and "icmp" in rule.parameters.get("proto", "")
            if rule.parameters.get(name) == "0" and not is_icmp_type:
                self._config.problems.append(misread(f"`-{name} 0` matches every value", "write the one that you mean"))

    def _add_set_entry(self, entries: list[SetEntry], seen: set[str], line: Line) -> None:
        found = _ENTRY.fullmatch(line.raw.partition("#")[0])
        text, nomatch = (found[2], bool(found[1])) if found else ("", False)
        cidr, valid = None, False
        try:
            if not found:
                raise SkippedLineError("it is not an entry of a set", "write one address, network or alias per line")
            if not (alias := ALIAS_REFERENCE.fullmatch(text)):
                cidr = parse_cidr(text)
                text = text if cidr.prefix else text.partition("/")[0]
            elif not self._scope.alias(alias[1] if self._scope.guest else None, alias[2]):
                raise SkippedLineError(f"no alias {quote(text)} is defined above it", "define it above the set")
            if cidr and cidr.prefix and not cidr.prefix.strip("0"):
                halves = "0.0.0.0/1 and 128.0.0.0/1" if cidr.family == 4 else "::/1 and 8000::/1"
                raise SkippedLineError("a set cannot hold a /0", f"write {halves}")
            if text in seen:
                raise SkippedLineError(f"the set already has {quote(text)}", "keep one of the two")
            valid = True
        finally:
            # Keep an invalid entry too: Proxmox omits it from the IP set, but still reads it to build the ARP filter.
            entries.append(SetEntry(line, text, cidr, nomatch, valid))
            seen.add(text)


def _refuse_line_outside_section(line: Line) -> None:
    raise SkippedLineError("it is in no section", "put a header such as [OPTIONS] or [RULES] above it")


def _ignore_host_rule(line: Line) -> None:
    if line.raw.startswith("["):
        raise SkippedLineError("it is not a rule", "remove it")


def _diagnose(line: Line, error: SkippedLineError) -> Problem:
    """Explain why a line is skipped, naming invisible causes such as a byte order mark or a carriage return."""
    raw = line.raw
    where = f"line {line.number}"
    header_missed = f"so Proxmox does not see that {where} starts a section"
    if raw.startswith(_BYTE_ORDER_MARKS):
        cause = f"a byte order mark (BOM) makes Proxmox skip {where}, and any section that it starts"
        return Problem("bom", line, cause, "save the file as UTF-8 without a BOM")
    if raw.startswith("[") and "\r" in raw.rstrip(WHITESPACE):
        cause = f"lines end in CR alone, so Proxmox reads several as one and skips {where}"
        return Problem("crlf", line, cause, "convert it to LF, as mac2unix does")
    is_alias_without_cr = error.cause == "it is not an alias" and _ALIAS.fullmatch(raw[:-1])
    if raw.endswith("\r") and (_PLAIN_HEADER.fullmatch(raw[:-1].rstrip()) or is_alias_without_cr):
        outcome = header_missed if raw.startswith("[") else f"so Proxmox skips {where}"
        return Problem("crlf", line, f"the file has CRLF line ends, {outcome}", "convert it to LF, as dos2unix does")
    code, comment, _ = raw.partition("#")
    if comment and _PLAIN_HEADER.fullmatch(code.rstrip(WHITESPACE)):
        return Problem("trailing-comment", line, f"the header has a trailing comment, {header_missed}", _COMMENT_FIX)
    if comment and _is_option(Line(line.file, line.number, code)) and not _is_option(line):
        return Problem("trailing-comment", line, f"a trailing comment makes Proxmox discard {where}", _COMMENT_FIX)
    if raw.startswith("[") and not (line.file == "cluster" and _NAMED_HEADER.fullmatch(raw)) and "]" in raw:
        fix = "write [OPTIONS], [ALIASES], [RULES] or [IPSET name], with a valid name; groups go in cluster.fw"
        return Problem("skipped-line", line, f"{quote(raw)} is not a valid header in this file, {header_missed}", fix)
    return Problem("skipped-line", line, f"Proxmox skips {where}: {error.cause}", error.fix)


def _is_option(line: Line) -> bool:
    try:
        parse_option(line)
    except SkippedLineError:
        return False
    return True

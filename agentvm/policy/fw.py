"""Rendering rules as Proxmox's .fw text. Users review this text, and a host's live rules are compared with it."""

import difflib
from collections.abc import Iterable, Mapping

from agentvm import data, templates
from agentvm.policy.model import OPTIONS, Rule, Ruleset, format_network

_FLAGS = {"source": "-source", "dest": "-dest", "proto": "-p", "dport": "-dport", "comment": "#"}


def render(ruleset: Ruleset) -> str:
    ipsets = {name: map(format_network, entries) for name, entries in ruleset.ipsets.items()}
    return layout(OPTIONS, ipsets, map(_format_rule, ruleset.rules))


def layout(options: Mapping[str, object], ipsets: Mapping[str, Iterable[str]], rules: Iterable[str]) -> str:
    """Render a .fw file from strings. Unlike `render`, this can show any rule that is found on a Proxmox server."""
    return templates.render(data.FIREWALL / "guest.fw.j2", options=options, ipsets=ipsets, rules=rules)


def sections(text: str) -> dict[str, list[str]]:
    """Split text that `layout` rendered into the lines under each header."""
    found: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            lines = found.setdefault(line, [])
        else:
            lines.append(line)
    return found


def differences(wanted: str, found: str) -> list[str]:
    """Compare the text `found` with `wanted`, and describe each line that is missing, unexpected or misplaced."""
    lines = difflib.unified_diff(wanted.splitlines(), found.splitlines(), n=0, lineterm="")
    changes = [(line[0], line[1:]) for line in list(lines)[2:] if line[0] in "-+" and line[1:]]
    moved = {text for sign, text in changes if sign == "-"} & {text for sign, text in changes if sign == "+"}
    words = {"-": "missing", "+": "unexpected"}
    return [
        f"{'misplaced' if text in moved else words[sign]} `{text}`"
        for sign, text in changes
        if sign == "+" or text not in moved
    ]


def _format_rule(rule: Rule) -> str:
    parts = [f"{flag} {value}" for field, flag in _FLAGS.items() if (value := getattr(rule, field))]
    return " ".join([rule.direction, rule.action, *parts])

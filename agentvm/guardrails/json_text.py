"""Write a changed JSON document over its old text, so that whatever has not changed keeps its spelling and layout."""

import json
import re
from dataclasses import dataclass
from typing import Any

_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    lead: str  # The space before it.
    label: str  # Its key as it is written, up to its value. Empty in a list.
    key: str | None
    text: str
    trail: str


def rewritten(text: str, document: Any) -> str:
    start, end = len(text) - len(text.lstrip("\ufeff \t\r\n")), len(text.rstrip())
    if start >= end:
        return rewritten("{}\n", document)
    indent = re.search(r"^[ \t]+(?=\S)", text, re.MULTILINE)
    newline = "\r\n" if "\r\n" in text else "\n"
    return text[:start] + _value(text[start:end], document, newline, indent[0] if indent else "  ") + text[end:]


def _value(text: str, new: Any, line: str, indent: str) -> str:
    """`line` is the line break and the indentation of the line that the value starts on."""
    if _is_same(text, new):
        return text
    if not (isinstance(new, dict | list) and type(old := json.loads(text)) is type(new) and old and new):
        return _fresh(new, line, indent)
    members = _members(text)
    closing, breaks = members[-1].trail, [member.lead for member in members if "\n" in member.lead]
    inner = line.rstrip(" \t") + breaks[-1].rpartition("\n")[2] if breaks else line + indent
    left = list(new.items()) if isinstance(new, dict) else [(None, item) for item in new]
    parts = []
    for member in members:
        fits = (key == member.key and (key is not None or _is_same(member.text, item)) for key, item in left)
        if (index := next((number for number, is_fit in enumerate(fits) if is_fit), None)) is not None:
            value = _value(member.text, left.pop(index)[1], inner, indent)
            parts.append(member.lead + member.label + value + ("" if member is members[-1] else member.trail))
    for key, item in left:
        parts.append(inner + ("" if key is None else f"{_fresh(key, inner, indent)}: ") + _fresh(item, inner, indent))
    return text[0] + ",".join(parts) + closing + text[-1]


def _members(text: str) -> list[_Member]:
    def past_space(index: int) -> int:
        found = _SPACE.match(text, index)
        return found.end() if found else index

    members, position = [], 1
    while position < len(text):
        start = first = past_space(position)
        key = None
        if text[0] == "{":
            key, end = _DECODER.raw_decode(text, first)
            start = past_space(past_space(end) + 1)
        end = _DECODER.raw_decode(text, start)[1]
        comma = past_space(end)
        members.append(_Member(text[position:first], text[first:start], key, text[start:end], text[end:comma]))
        position = comma + 1
    return members


def _is_same(text: str, value: Any) -> bool:
    return json.dumps(json.loads(text)) == json.dumps(value)  # To Python, true is 1.


def _fresh(value: Any, line: str, indent: str) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line)
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair goes back to its escape.

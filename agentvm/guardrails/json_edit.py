"""Edits a JSON document so that each change can be undone, and so that the rest of its text keeps its formatting."""

import copy
import json
import re
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

Document = dict[str, Any]


class JsonChange(BaseModel):
    kind: Literal["made", "set", "replaced", "appended"]  # "made" added a {} or []; "set" added a scalar.
    keys: tuple[str, ...]
    value: Any = None
    before: Any = None


class MismatchError(ValueError):
    """Merging needs an object or a list at some key, but the document has another type of value there."""


class _MemberText(NamedTuple):
    space_before: str
    label: str  # This is the source text of the key and its colon. It is empty for an item of a list.
    key: str | None
    text: str
    space_after: str


def merge(document: Document, wanted: Document, keys: tuple[str, ...] = ()) -> list[JsonChange]:
    """Merge `wanted` into the document and return the changes. Lists are extended, and other values are replaced."""
    changes = []
    for key, value in wanted.items():
        here = (*keys, key)
        if not isinstance(value, dict | list):
            if key not in document or document[key] != value or type(document[key]) is not type(value):
                kind: Literal["set", "replaced"] = "replaced" if key in document else "set"
                changes.append(JsonChange(kind=kind, keys=here, value=value, before=document.get(key)))
                document[key] = value
            continue
        if key not in document:
            document[key] = type(value)()
            changes.append(JsonChange(kind="made", keys=here))
        if not isinstance(document[key], type(value)):
            raise MismatchError(f"{'.'.join(here)} is not {'an object' if isinstance(value, dict) else 'a list'}")
        if isinstance(value, dict):
            changes += merge(document[key], value, here)
        else:
            missing = [item for item in value if item not in document[key]]
            document[key] += copy.deepcopy(missing)
            changes += [JsonChange(kind="appended", keys=here, value=item) for item in missing]
    return changes


def revert(document: Document, changes: list[JsonChange]) -> None:
    """Undo each change in the document, but leave alone any value that has been edited since."""
    for change in reversed(changes):
        *parent_keys, key = change.keys
        parent = get_nested(document, parent_keys)
        if not isinstance(parent, dict) or key not in parent:
            continue
        if change.kind == "appended" and isinstance(parent[key], list) and change.value in parent[key]:
            parent[key].remove(change.value)
        elif change.kind == "replaced" and parent[key] == change.value:
            parent[key] = change.before
        elif parent[key] in {"set": [change.value], "made": [{}, []]}.get(change.kind, []):
            del parent[key]


def get_nested(document: Any, keys: list[str] | tuple[str, ...]) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def rewrite(text: str, document: Document) -> str:
    """Return the text of a JSON object changed to match `document`, keeping the formatting of unchanged parts."""
    text = text if "{" in text else "{}\n"
    start, end = text.index("{"), text.rindex("}") + 1
    indent = re.search(r"^[ \t]+(?=\S)", text, re.MULTILINE)
    newline = "\r\n" if "\r\n" in text else "\n"
    return text[:start] + _rewrite_value(text[start:end], document, newline, indent[0] if indent else "  ") + text[end:]


def _rewrite_value(text: str, new: Any, line_start: str, indent: str) -> str:
    """Edit the JSON `text` to represent `new`. `line_start` is the newline and indent that begin its first line."""
    if _is_json_for(text, new):
        return text
    old = json.loads(text)
    if not (isinstance(new, dict | list) and type(old) is type(new) and old and new):
        return _format_value(new, line_start, indent)
    members = _split_members(text)
    breaks = [member.space_before for member in members if "\n" in member.space_before]
    inner_start = line_start.rstrip(" \t") + breaks[-1].rpartition("\n")[2] if breaks else line_start + indent
    remaining = list(new.items()) if isinstance(new, dict) else [(None, item) for item in new]
    parts = []
    for member in members:
        for index, (key, item) in enumerate(remaining):
            if key == member.key and (key is not None or _is_json_for(member.text, item)):
                value = _rewrite_value(member.text, remaining.pop(index)[1], inner_start, indent)
                space_after = "" if member is members[-1] else member.space_after
                parts.append(member.space_before + member.label + value + space_after)
                break
    for key, item in remaining:
        label = "" if key is None else f"{_format_value(key, inner_start, indent)}: "
        parts.append(inner_start + label + _format_value(item, inner_start, indent))
    return text[0] + ",".join(parts) + members[-1].space_after + text[-1]


def _split_members(text: str) -> list[_MemberText]:
    def skip_space(index: int) -> int:
        return len(text) - len(text[index:].lstrip())

    members, position, decoder = [], 1, json.JSONDecoder()
    while position < len(text):
        start = first = skip_space(position)
        key = None
        if text[0] == "{":
            key, end = decoder.raw_decode(text, first)
            start = skip_space(skip_space(end) + 1)
        end = decoder.raw_decode(text, start)[1]
        comma = skip_space(end)
        members.append(_MemberText(text[position:first], text[first:start], key, text[start:end], text[end:comma]))
        position = comma + 1
    return members


def _is_json_for(text: str, value: Any) -> bool:
    return json.dumps(json.loads(text)) == json.dumps(value)  # Compare as JSON text, because in Python True == 1.


def _format_value(value: Any, line_start: str, indent: str) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line_start)
    return text.encode(errors="backslashreplace").decode()  # UTF-8 cannot encode a lone surrogate, so escape it.

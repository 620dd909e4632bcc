"""Set one key in the text of a YAML file, and leave every other character as it is.

A library that loads the file and dumps it again respells what it understands: `True`, `+2`, a date, the indentation.
So the parser is asked only where things are, and the text is cut and joined there.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from agentvm.errors import InputError
from agentvm.spec.document import LOADER, read_yaml

_BARE = re.compile(r"[\w./][\w./+=:-]*(?<!:)", re.ASCII)
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


@dataclass
class _Node:
    event: Any
    start: int  # Before its anchor, if it has one.
    end: int
    children: list["_Node"] = field(default_factory=list)

    @property
    def is_block(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def with_value(content: bytes, path: Sequence[str], value: object) -> bytes | None:
    """Return None if the file is written in a way that defeats this. A list's entries that stay keep their places."""
    document = read_yaml(content)
    before = _at(document, path)
    if isinstance(value, list) and isinstance(before, list):
        value = [entry for entry in before if entry in value] + [entry for entry in value if entry not in before]
    if before == _as_read(value):
        return content
    mark = next(filter(content.startswith, _MARKS))
    text = content.removeprefix(mark).decode(_MARKS[mark])
    # A new key goes last, unless that would change a block of text which ends the file.
    for first in (False, True):
        with suppress(InputError, yaml.YAMLError):
            edited = mark + _Text(text, document, first).set(path, value).encode(_MARKS[mark])
            if read_yaml(edited) == _replaced(document, path, _as_read(value)):
                return edited
    return None


class _Text:
    def __init__(self, text: str, document: Any, new_keys_first: bool) -> None:
        self._text, self._document, self._new_keys_first = text, document, new_keys_first
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._root = _parse(text)

    def set(self, path: Sequence[str], value: object) -> str:
        node, key, in_block = self._root, self._root, True
        for depth, name in enumerate(path):
            # A merge goes one level deep, so what comes by one is written out in full below that.
            whole = _replaced(_at(self._document, path[: depth + 1]), path[depth + 1 :], value)
            if isinstance(node.event, yaml.AliasEvent):
                return self._cut(node.start, node.end, f"{{<<: *{node.event.anchor}, {_pair(name, whole)}}}")
            if not isinstance(node.event, yaml.MappingStartEvent):
                return self._replace(key, node, {name: whole}, in_block)
            if self._aliases(node):
                return self._merge_into_new(key, node, name, whole)
            pairs = zip(node.children[::2], node.children[1::2], strict=True)
            if not (pair := next((each for each in pairs if getattr(each[0].event, "value", None) == name), None)):
                return self._add_key(node, name, whole)
            in_block, (key, node) = node.is_block, pair
        if aliases := self._aliases(node):
            # Its anchor moves to the first that uses it, with the value that they all keep.
            kept = f"&{node.event.anchor} {_flow(_at(self._document, path))}"
            text = self._cut(aliases[0].start, aliases[0].end, kept)
            return self._again(_without_anchor(text, key, node)).set(path, value)
        if isinstance(value, list) and isinstance(node.event, yaml.SequenceStartEvent):
            return self._edit_list(key, node, path, value)
        return self._replace(key, node, value, in_block)

    def _edit_list(self, key: _Node, node: _Node, path: Sequence[str], value: list[object]) -> str:
        text = self._text
        for entry in [entry for entry in value if entry not in _at(self._document, path)]:
            editor = self._again(text)
            text = editor._append(editor._find(node.start), _flow(entry))
        for index, entry in reversed(list(enumerate(_at(self._document, path)))):
            if entry not in value:
                editor = self._again(text)
                text = editor._remove(key, editor._find(node.start), index)
        return text

    def _append(self, node: _Node, written: str) -> str:
        """Add an entry to a list, or a pair to a mapping in braces."""
        if not node.children:
            return self._cut(node.event.end_mark.index, node.event.end_mark.index, written)
        last = node.children[-2 if isinstance(node.event, yaml.MappingStartEvent) else -1]
        lead, end = self._text[self._line_start(last.start) : last.start], node.children[-1].end
        if node.is_block:
            return self._add_lines(end, [lead + written])
        if lead.strip() or node.end <= self._line_end(end):
            return self._cut(end, end, f", {written}")
        if self._text[end:].lstrip(" \t").startswith(","):
            return self._add_lines(end, [f"{lead}{written},"])
        text = self._add_lines(end, [lead + written])
        return f"{text[:end]},{text[end:]}"

    def _remove(self, key: _Node, node: _Node, index: int) -> str:
        entry, text = node.children[index], self._text
        lead, rest = text[self._line_start(entry.start) : entry.start], text[entry.end : self._line_end(entry.end)]
        if node.is_block or (not lead.strip() and re.fullmatch(r"\s*,?\s*(#.*)?", rest)):
            start = self._line_start(entry.start) - 1
            text = self._cut(start - (text[start - 1] == "\r"), self._line_end(entry.end), "")
            if node.is_block and len(node.children) == 1:
                after = _after_colon_and_anchor(text, key)
                return f"{text[:after]} []{text[after:]}"
            return text
        if comma := re.match(r"\s*,[ \t]*", text[entry.end :]):
            return self._cut(entry.start, entry.end + comma.end(), "")
        start = len(text[: entry.start].rstrip(" \t").removesuffix(",")) if index else entry.start
        return self._cut(start, entry.end, "")

    def _add_key(self, node: _Node, name: str, value: object) -> str:
        if not node.is_block:
            return self._append(node, _pair(name, value))
        first = node.children[0]
        lines = _block(name, value, first.event.start_mark.column)
        if self._new_keys_first:
            start = self._line_start(first.start)
            return self._cut(start, start, "".join(line + self._newline for line in lines))
        return self._add_lines(node.end, lines)

    def _replace(self, key: _Node, node: _Node, value: object, in_block: bool) -> str:
        if node.start == node.end and in_block and isinstance(value, dict) and value:
            indent = key.event.start_mark.column + 2
            return self._add_lines(key.end, [line for each in value.items() for line in _block(*each, indent)])
        if node.start == node.end or node.is_block:
            start = _after_colon_and_anchor(self._text, key)
            if node.is_block and isinstance(value, dict) and value:
                lines = _block("", value, node.children[0].event.start_mark.column - 2)[1:]
                return self._cut(self._line_start(node.children[0].start), node.end, self._newline.join(lines))
            return self._cut(start, start if node.start == node.end else node.end, f" {_flow(value)}")
        return self._cut(node.start, node.end, _flow(value))

    def _merge_into_new(self, key: _Node, node: _Node, name: str, value: object) -> str:
        """Others use this mapping, so it stays whole, and is merged into a new one that has the change."""
        if not node.is_block:
            return self._cut(node.start, node.end, f"{{<<: {self._text[node.start : node.end]}, {_pair(name, value)}}}")
        indent, start, end = (
            node.children[0].event.start_mark.column,
            self._line_end(node.start),
            self._line_end(node.end),
        )
        inner = re.sub(r"\n(?=[^\r\n])", "\n  ", self._text[start:end])
        own = self._newline.join(["", *_block(name, value, indent)])
        text = self._cut(start, end, f"{self._newline}{' ' * indent}<<: &{node.event.anchor}{inner}{own}")
        return _without_anchor(text, key, node)

    def _aliases(self, node: _Node) -> list[_Node]:
        """Those that stand for this node."""
        if isinstance(node.event, yaml.AliasEvent) or not node.event.anchor:
            return []
        aliases = (each for each in self._root.walk() if isinstance(each.event, yaml.AliasEvent))
        return [each for each in aliases if each.event.anchor == node.event.anchor]

    def _again(self, text: str) -> "_Text":
        return _Text(text, self._document, self._new_keys_first)

    def _find(self, start: int) -> _Node:
        lists = (each for each in self._root.walk() if isinstance(each.event, yaml.SequenceStartEvent))
        return next(each for each in lists if each.start >= start)

    def _add_lines(self, after: int, lines: list[str]) -> str:
        end = self._line_end(after)
        return self._cut(end, end, self._newline.join(["", *lines]))

    def _cut(self, start: int, end: int, new: str) -> str:
        return self._text[:start] + new + self._text[end:]

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        return index + len(re.split(r"\r?\n", self._text[index:], maxsplit=1)[0])


def _parse(text: str) -> _Node:
    open_nodes = [top := _Node(None, 0, 0)]
    for event in yaml.parse(text, LOADER):
        assert event.start_mark
        assert event.end_mark
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.NodeEvent):
            node = _Node(event, start, end)
            if getattr(event, "style", None) in ("|", ">"):  # Its end is on the line after it.
                node.end = start + len(re.sub(r"\r?\n *\Z", "", text[start:end]))
            open_nodes[-1].children.append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append(node)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
            node.end = node.children[-1].end if node.is_block else end
    return top.children[0]


def _after_colon_and_anchor(text: str, key: _Node) -> int:
    found = re.match(r"([ \t]*:([ \t]+&\S+)?)?", text[key.end :])
    return key.end + (found.end() if found else 0)


def _without_anchor(text: str, key: _Node, node: _Node) -> str:
    return text[: key.end] + re.sub(rf"[ \t]*&{re.escape(node.event.anchor)}", "", text[key.end :], count=1)


def _block(name: str, value: object, indent: int) -> list[str]:
    start = f"{' ' * indent}{_scalar(name)}:"
    if isinstance(value, dict) and value:
        return [start, *(line for each in value.items() for line in _block(*each, indent + 2))]
    return [f"{start} {_scalar(value) if isinstance(value, str) else _flow(value)}"]


def _pair(name: str, value: object) -> str:
    return f"{_flow(name)}: {_flow(value)}"


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(*each) for each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return _scalar(value) if isinstance(value, str) and ":" not in value else json.dumps(value, ensure_ascii=False)


def _scalar(text: str) -> str:
    """Bare only where no reader takes it for a number, a date or a switch."""
    is_text = not re.fullmatch(r"[^.]*\.?[^.]*", text) if text[:1].isdigit() else True
    return (
        text
        if _BARE.fullmatch(text) and is_text and yaml.safe_load(text) == text
        else json.dumps(text, ensure_ascii=False)
    )


def _as_read(value: object) -> object:
    """As `read_yaml` gives it back, to which numbers and switches are text."""
    if isinstance(value, dict):
        return {key: _as_read(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_read, value))
    return json.dumps(value) if isinstance(value, int) else value


def _at(document: Any, path: Sequence[str]) -> Any:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _replaced(document: Any, path: Sequence[str], value: object) -> Any:
    if not path:
        return value
    inner = document if isinstance(document, dict) else {}
    return inner | {path[0]: _replaced(inner.get(path[0]), path[1:], value)}

"""Bash's syntax tree, from tree-sitter.

Its grammar is made for editors, and misreads a few things: much that follows a here-document, nested backquotes, a
backslash or `==` that starts a word, where some commands end. Each is first rewritten to an equivalent that it reads
rightly. A tree with any error left in it is refused.
"""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agentvm.guard.denial import UncheckedError

# `<` and a word that starts with one of these is a here-string, or a here-document that is yet to be expanded.
HERE_TEXT, HERE_TEMPLATE = "\ue001", "\ue002"

_PARSER = Parser(Language(tree_sitter_bash.language()))
_QUOTED = rb"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
_HEREDOC = re.compile(rb"<<(-?)[ \t]*((?:%b|[^\s;&|<>()])+)((?:%b|[ \t]#[^\n]*|[^\n])*)\n?" % (_QUOTED, _QUOTED), re.S)
_BACKQUOTES = re.compile(rb"`((?:\\.|[^`\\])*)`", re.DOTALL)
_AWKWARD = re.compile(
    rb"""<<<|<<|<>|`|\\.|\$\$|(?<!\{)\$(?![\w{(\[@*#?!'"-])|(?<=\s)(?:=(?=[=~])|-(?= +\d+[<>]))|\b10#(?=\$)""",
    re.DOTALL,
)
# A new line, or a command's last redirection.
_NEAR_AN_END = re.compile(rb"\n|(?<=\s)\d?>(?=&?[^\s;&|()]+(?: 2>&1)?[ \t]*[;&|)#\n])")
_SIMPLE_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments", "file_redirect"}
_LITERAL = {"raw_string", "ansi_c_string", "comment"}


@lru_cache(maxsize=256)
def parse(script: str) -> Node:
    source, done = script.encode(errors="replace") + b"\n", 0
    root = _PARSER.parse(source).root_node
    # From left to right, since the tree is sound only up to the first of them.
    while found := _AWKWARD.search(source, done):
        done = found.end()
        if rewritten := _rewrite(source, found, root):
            source, done = source[: found.start()] + rewritten, found.start() + (found[0] in (b"<<", b"<<<"))
            root = _PARSER.parse(source).root_node
    done = 0
    while found := _NEAR_AN_END.search(source, done):
        done = found.end()
        if end := _missed_end(found, root):
            source, done = source[:end] + b";" + source[end:], done + 1
            root = _PARSER.parse(source).root_node
    if root.has_error:
        raise UncheckedError("the command does not parse as Bash")
    return root


def text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def words(nodes: list[Node]) -> list[str]:
    """The grammar cuts some words in pieces, but only white space ends one."""
    joined: list[str] = []
    end = -1
    for node in nodes:
        if node.start_byte == end and not text(node)[:1].isspace():
            joined[-1] += text(node)
        else:
            joined.append(text(node).lstrip())
        end = node.end_byte
    return joined


def spans_lines(nodes: list[Node]) -> bool:
    """Whether the grammar has run two commands together. Continued lines were joined before it saw them."""
    return any(
        after.start_point.row != before.end_point.row or text(after).startswith("\n")
        for before, after in itertools.pairwise(nodes)
    )


def substitution_end(word: str, start: int) -> int:
    """Where the bracket at `start`, that of a `$(` or a `<(`, is closed."""
    ends = [found.end() for found in re.finditer(r"\)", word) if found.end() > start]
    for end in [*ends[:1], *ends[-1:], *ends[1:-1]]:
        try:
            root = parse(f"${word[start:end]}")
        except UncheckedError:
            continue
        whole = root.named_descendant_for_byte_range(0, root.end_byte - 1)
        if whole and whole.type in ("command_substitution", "arithmetic_expansion"):
            return end
    raise UncheckedError("a substitution in the command does not parse as Bash")


def _rewrite(source: bytes, found: re.Match[bytes], root: Node) -> bytes | None:
    """The source from `found` on, if it has to change."""
    token, start, rest = found[0], found.start(), source[found.end() :]
    around = list(_kinds(root.descendant_for_byte_range(start, start + 1)))
    if _LITERAL & set(around):
        return None
    if token == b"\\\n":
        return rest or b"\n"
    if token == b"`" and (quoted := _BACKQUOTES.match(source, start)):
        return b"$( %b\n)%b" % (re.sub(rb"\\([`$\\])", rb"\1", quoted[1]), source[quoted.end() :])
    if token == b"10#":  # A base for arithmetic, whose value is never followed.
        return rest if re.search(rb"\(\([^)\n]*\Z", source[max(start - 200, 0) : start]) else None
    if token.startswith(b"$"):
        return (b"${$}" if token[1:] else b"\\$") + rest if "regex" not in around else None
    if {"string", "expansion", "arithmetic_expansion", "binary_expression", "regex"} & set(around):
        return None
    if token in (b"=", b"-"):
        in_test = "test_command" in around or re.search(rb"\[ [^\]\n]*\Z", source[max(start - 200, 0) : start])
        return None if in_test else _quote(token) + rest
    if token.startswith(b"\\"):
        misread = source[start - 1 : start] in b" \t\n'\"})" or token[1:] in b" \t$"
        return _quote(token[1:]) + rest if misread and token.isascii() else None
    if token == b"<<" and (heredoc := _HEREDOC.match(source, start)):
        return _inline(heredoc, source[heredoc.end() :])
    return {b"<<<": b"<" + _quote(HERE_TEXT.encode()) + rest.lstrip(b" \t"), b"<>": b">>" + rest}.get(token)


def _missed_end(found: re.Match[bytes], root: Node) -> int | None:
    """Where a command ends, if the grammar reads on: as it does after `a | b | c`, and after `x=1 2>/dev/null`."""
    if not (node := root.descendant_for_byte_range(found.start(), found.start() + 1)):
        return None
    if found[0] != b"\n":
        before = node.parent.prev_sibling if node.parent and node.parent.type == "file_redirect" else None
        return before.end_byte if before and before.type == "variable_assignment" else None
    if node.type not in _SIMPLE_COMMANDS:
        return None
    ends = [child.end_byte for child in node.children if child.type != "comment"]
    return max((end for end in ends if end <= found.start()), default=None)


def _kinds(node: Node | None) -> Iterator[str]:
    """Of a node and those around it, out to where quoting starts afresh."""
    while node and node.type not in ("command_substitution", "process_substitution"):
        yield node.type
        node = node.parent


def _inline(heredoc: re.Match[bytes], below: bytes) -> bytes:
    tabs, word, rest_of_line = heredoc.groups()
    delimiter = re.sub(rb"""['"\\]""", b"", word)
    end = re.search(rb"^%b%b(?:\n|(?=\)))" % (rb"\t*" * len(tabs), re.escape(delimiter)), below, re.MULTILINE)
    body, after = (below[: end.start()], below[end.end() :]) if end else (below, b"")
    mark = HERE_TEMPLATE if word == delimiter else HERE_TEXT
    return b"<%b%b\n%b" % (_quote(mark.encode() + body), rest_of_line, after)


def _quote(literal: bytes) -> bytes:
    return b"'%b'" % literal.replace(b"'", b"'\"'\"'")

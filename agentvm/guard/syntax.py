"""Parses Bash with tree-sitter.

Tree-sitter's Bash grammar misparses the text after a here-document, nested backquotes, a word that starts with a
backslash or `==`, and the end of some commands. This module first rewrites those constructs into equivalents that parse
correctly. A script that still has a syntax error is denied.
"""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agentvm.guard.denial import UncheckableError

# Here-strings and here-documents are rewritten as `<` and a quoted word that starts with one of these marks.
# HERE_TEXT marks text to use as it is, and HERE_TEMPLATE marks text in which variables must still be expanded.
HERE_TEXT, HERE_TEMPLATE = "\ue001", "\ue002"

_PARSER = Parser(Language(tree_sitter_bash.language()))
_QUOTED = rb"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
_HEREDOC = re.compile(rb"<<(-?)[ \t]*((?:%b|[^\s;&|<>()])+)((?:%b|[ \t]#[^\n]*|[^\n])*)\n?" % (_QUOTED, _QUOTED), re.S)
_BACKQUOTES = re.compile(rb"`((?:\\.|[^`\\])*)`", re.DOTALL)
_MISPARSED_TOKEN = re.compile(
    rb"""<<<|<<|<>|`|\\.|\$\$|(?<!\{)\$(?![\w{(\[@*#?!'"-])|(?<=\s)(?:=(?=[=~])|-(?= +\d+[<>]))|\b10#(?=\$)""",
    re.DOTALL,
)
# Matches the two places where the parser may miss the end of a command: a newline, and a command's last redirection.
_POSSIBLE_COMMAND_END = re.compile(rb"\n|(?<=\s)\d?>(?=&?[^\s;&|()]+(?: 2>&1)?[ \t]*[;&|)#\n])")
_SIMPLE_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments", "file_redirect"}
_LITERAL_NODE_TYPES = {"raw_string", "ansi_c_string", "comment"}


@lru_cache(maxsize=256)
def parse(script: str) -> Node:
    source, position = script.encode(errors="replace") + b"\n", 0
    root = _PARSER.parse(source).root_node
    # Rewrite from left to right and parse again each time, since the tree is wrong after the first misparsed token.
    while match := _MISPARSED_TOKEN.search(source, position):
        position = match.end()
        if rewritten := _rewrite_token(source, match, root):
            source, position = source[: match.start()] + rewritten, match.start() + (match[0] in (b"<<", b"<<<"))
            root = _PARSER.parse(source).root_node
    position = 0
    while match := _POSSIBLE_COMMAND_END.search(source, position):
        position = match.end()
        if end := _missed_command_end(match, root):
            source, position = source[:end] + b";" + source[end:], position + 1
            root = _PARSER.parse(source).root_node
    if root.has_error:
        raise UncheckableError("the command does not parse as Bash")
    return root


def text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def join_words(nodes: list[Node]) -> list[str]:
    """Return the shell words that the nodes spell, rejoining any word that the grammar split into adjacent nodes."""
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
    """Return whether a line break separates any two nodes, which means that the parser merged two commands into one."""
    return any(
        after.start_point.row != before.end_point.row or text(after).startswith("\n")
        for before, after in itertools.pairwise(nodes)
    )


def substitution_end(word: str, start: int) -> int:
    """Return the index just past the `)` that closes the `$(` or `<(` whose parenthesis is at `start`."""
    ends = [match.end() for match in re.finditer(r"\)", word) if match.end() > start]
    for end in [*ends[:1], *ends[-1:], *ends[1:-1]]:
        try:
            root = parse(f"${word[start:end]}")
        except UncheckableError:
            continue
        whole = root.named_descendant_for_byte_range(0, root.end_byte - 1)
        if whole and whole.type in ("command_substitution", "arithmetic_expansion"):
            return end
    raise UncheckableError("a substitution in the command does not parse as Bash")


def _rewrite_token(source: bytes, match: re.Match[bytes], root: Node) -> bytes | None:
    """Return the source from the matched token onwards with that token rewritten, or None if it needs no rewrite."""
    token, start, rest = match[0], match.start(), source[match.end() :]
    enclosing = list(_enclosing_types(root.descendant_for_byte_range(start, start + 1)))
    if _LITERAL_NODE_TYPES & set(enclosing):
        return None
    if token == b"\\\n":
        return rest or b"\n"
    if token == b"`" and (quoted := _BACKQUOTES.match(source, start)):
        return b"$( %b\n)%b" % (re.sub(rb"\\([`$\\])", rb"\1", quoted[1]), source[quoted.end() :])
    if token == b"10#":  # Drop the base prefix from `$((10#$n))`, which is safe as the guard does no arithmetic.
        return rest if re.search(rb"\(\([^)\n]*\Z", source[max(start - 200, 0) : start]) else None
    if token.startswith(b"$"):
        return (b"${$}" if token[1:] else b"\\$") + rest if "regex" not in enclosing else None
    if {"string", "expansion", "arithmetic_expansion", "binary_expression", "regex"} & set(enclosing):
        return None
    if token in (b"=", b"-"):
        in_test = "test_command" in enclosing or re.search(rb"\[ [^\]\n]*\Z", source[max(start - 200, 0) : start])
        return None if in_test else _single_quote(token) + rest
    if token.startswith(b"\\"):
        misread = source[start - 1 : start] in b" \t\n'\"})" or token[1:] in b" \t$"
        return _single_quote(token[1:]) + rest if misread and token.isascii() else None
    if token == b"<<" and (heredoc := _HEREDOC.match(source, start)):
        return _inline_heredoc(heredoc, source[heredoc.end() :])
    return {b"<<<": b"<" + _single_quote(HERE_TEXT.encode()) + rest.lstrip(b" \t"), b"<>": b">>" + rest}.get(token)


def _missed_command_end(match: re.Match[bytes], root: Node) -> int | None:
    """If the parser missed the end of a command at `match`, as it can after `a | b | c` or `x=1`, return that end."""
    if not (node := root.descendant_for_byte_range(match.start(), match.start() + 1)):
        return None
    if match[0] != b"\n":
        before = node.parent.prev_sibling if node.parent and node.parent.type == "file_redirect" else None
        return before.end_byte if before and before.type == "variable_assignment" else None
    if node.type not in _SIMPLE_COMMANDS:
        return None
    ends = [child.end_byte for child in node.children if child.type != "comment"]
    return max((end for end in ends if end <= match.start()), default=None)


def _enclosing_types(node: Node | None) -> Iterator[str]:
    """Yield the types of the node and its ancestors, up to the nearest `$(...)` or `<(...)`, where quoting restarts."""
    while node and node.type not in ("command_substitution", "process_substitution"):
        yield node.type
        node = node.parent


def _inline_heredoc(heredoc: re.Match[bytes], below: bytes) -> bytes:
    tabs, word, rest_of_line = heredoc.groups()
    delimiter = re.sub(rb"""['"\\]""", b"", word)
    end = re.search(rb"^%b%b(?:\n|(?=\)))" % (rb"\t*" * len(tabs), re.escape(delimiter)), below, re.MULTILINE)
    body, after = (below[: end.start()], below[end.end() :]) if end else (below, b"")
    mark = HERE_TEMPLATE if word == delimiter else HERE_TEXT
    return b"<%b%b\n%b" % (_single_quote(mark.encode() + body), rest_of_line, after)


def _single_quote(literal: bytes) -> bytes:
    return b"'%b'" % literal.replace(b"'", b"'\"'\"'")

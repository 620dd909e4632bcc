"""Expands a shell word as Bash would: quotes, variables, substitutions, braces, tildes, word splitting and globs."""

import codecs
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator
from typing import Protocol

from agentvm.guard import policy, syntax
from agentvm.guard.denial import UNKNOWN, UncheckableError

_MAX_WORDS = 2000

# Quoted special characters are swapped for private-use Unicode ones, so that splitting and globbing leave them alone.
_SPECIAL_CHARACTERS = " \t\n{},*?[~"
_PLACEHOLDERS = "".join(chr(0xE100 + ord(char)) for char in _SPECIAL_CHARACTERS)
_EMPTY = "\ue003"  # This placeholder stops an empty quoted string from vanishing when words are split.
_QUOTE = str.maketrans(_SPECIAL_CHARACTERS, _PLACEHOLDERS)
_UNQUOTE = str.maketrans(_PLACEHOLDERS, _SPECIAL_CHARACTERS, _EMPTY)

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_PARAMETER_EXPANSION = re.compile(r"(!?)(\w+|[@*])(?:\[(.*?)\])?(:?[-=+?]|##?|%%?|//?|,,|\^\^|:|$)(.*)", re.DOTALL)
_ANSI_C_STRING = re.compile(r"\$'((?:\\.|[^'\\])*)'", re.DOTALL)
_PLAIN_TEXT = re.compile(r"""[^\\'"$`<>]+|.""", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*|[A-Za-z]\.\.[A-Za-z])\}")
_CREDENTIAL_DIRECTORIES = [place[:-1] for place in policy.home_credentials(workstation=False) if place.endswith("/")]
_PROTECTED_NAMES = (".env", ".env.local", *_CREDENTIAL_DIRECTORIES, ".git", ".claude")


class ShellState(Protocol):
    cwd: str
    variables: dict[str, list[str]]

    def command_substitution(self, script: str) -> str:
        """Check the script inside `$(...)`, and return what it would print."""

    def process_substitution(self, script: str) -> str:
        """Check the script inside `<(...)`, and return the path that stands for its output."""


def expand(word: str, shell: ShellState) -> list[str]:
    spellings = itertools.islice(_expand_braces(_expand_quotes_and_dollars(word, shell)), _MAX_WORDS + 1)
    fields = [field for spelling in spellings for field in re.findall(r"[^ \t\n]+", _expand_tilde(spelling, shell))]
    if len(fields) > _MAX_WORDS and "{" in word:
        raise UncheckableError("a brace expansion in the command produces too many words")
    return [name for field in fields for name in _expand_glob(field, shell.cwd)]


def expand_unsplit(word: str, shell: ShellState) -> str:
    """Expand a word without splitting or globbing it, as Bash does for the value in an assignment."""
    return _expand_tilde(_expand_quotes_and_dollars(word, shell), shell).translate(_UNQUOTE)


def expand_heredoc(body: str, shell: ShellState) -> str:
    """Expand the body of a here-document, in which quotes are ordinary characters."""
    return _expand_quotes_and_dollars(body, shell, in_heredoc=True).translate(_UNQUOTE)


def unescape(text: str) -> str:
    """Decode backslash escapes as `$'...'` and printf do."""
    escape = r"\\(?:[abfnrtv\\'\"]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})"
    return re.sub(escape, lambda match: codecs.decode(match[0], "unicode_escape"), text)


def _expand_quotes_and_dollars(word: str, shell: ShellState, *, in_heredoc: bool = False) -> str:
    result, at, quoted = [], 0, in_heredoc
    while at < len(word):
        char, pair = word[at], word[at : at + 2]
        values, literal, end = None, None, at + 1
        if char == "\\":
            literal, end = pair if quoted and pair[1:] not in '$`"\\\n' else pair[1:].strip("\n"), at + 2
        elif char == '"' and not in_heredoc:
            literal, quoted = "", not quoted
        elif char == "'" and not quoted:
            end = word.index("'", at + 1) + 1 if "'" in word[at + 1 :] else len(word)
            literal = word[at + 1 : end - 1]
        elif not quoted and (match := _ANSI_C_STRING.match(word, at)):
            literal, end = unescape(match[1]), match.end()
        elif not quoted and pair == '$"':
            literal = ""
        elif pair == "$(" or (pair in ("<(", ">(") and not quoted):
            end = syntax.substitution_end(word, at + 1)
            values = [_expand_substitution(word[at:end], shell)]
        elif char == "`" and "`" in word[at + 1 :]:
            end = word.index("`", at + 1) + 1
            values = [shell.command_substitution(word[at + 1 : end - 1])]
        elif pair == "${":
            end = _find_closing_brace(word, at)
            values = _expand_parameter(word[at + 2 : end - 1], shell)
        elif match := _VARIABLE.match(word, at):
            values, end = _expand_parameter(match[1], shell), match.end()
        elif match := _PLAIN_TEXT.match(word, at):
            values, end = [match[0]], match.end()

        if literal is not None:
            result.append(_EMPTY + literal.translate(_QUOTE))
        elif values:
            result.append(" ".join(value.translate(_QUOTE) if quoted else value for value in values))
        at = end
    return "".join(result)


def _expand_substitution(substitution: str, shell: ShellState) -> str:
    inside = substitution[2:-1]
    if substitution.startswith("$((") and substitution.endswith("))"):
        _expand_quotes_and_dollars(inside, shell, in_heredoc=True)
        return UNKNOWN
    return shell.command_substitution(inside) if substitution.startswith("$") else shell.process_substitution(inside)


def _find_closing_brace(word: str, start: int) -> int:
    depth = 0
    for match in re.compile(r"\\.|\$\{|\}").finditer(word, start):
        depth += {"${": 1, "}": -1}.get(match[0], 0)
        if not depth:
            return match.end()
    raise UncheckableError("a `${` in the command is not closed")


def _expand_parameter(inside: str, shell: ShellState) -> list[str]:
    if not (match := _PARAMETER_EXPANSION.fullmatch(inside)):
        _expand_quotes_and_dollars(inside, shell)
        return [UNKNOWN]
    indirect, name, index, operator, operand = match.groups()
    operand, index = expand_unsplit(operand, shell), expand_unsplit(index or "0", shell)
    name = "".join(shell.variables.get(name, [])) if indirect else name
    if name in ("@", "*") or name.isdigit():
        name, index = "@", name
    values = shell.variables.get(name, [UNKNOWN])
    if index.isdigit() and values != [UNKNOWN]:
        values = values[int(index) : int(index) + 1]
    elif name == "@" and values != [UNKNOWN]:
        values = values[1:]
    if operator.endswith(("-", "=")):
        return [operand] if values in ([], [""], [UNKNOWN]) else values
    return [_apply_operator(value, operator, operand) for value in values]


def _apply_operator(value: str, operator: str, operand: str) -> str:
    if operator.endswith("+"):
        return operand
    if operator in ("", "?", ":?") or UNKNOWN in value:
        return value
    if operator[0] in "#%":
        cuts = [(value[:n], value[n:]) if operator[0] == "#" else (value[n:], value[:n]) for n in range(len(value) + 1)]
        kept = [remainder for removed, remainder in cuts if fnmatch.fnmatchcase(removed, operand)]
        return (min if len(operator) == 2 else max)(kept, key=len, default=value)
    if operator[0] == "/" and not glob.has_magic(operand):
        old, _, new = operand.partition("/")
        return value.replace(old, new, -1 if operator == "//" else 1)
    if operator == ":" and (span := re.fullmatch(r"(\d+)(?::(\d+))?", operand)):
        return value[int(span[1]) :][: int(span[2] or len(value))]
    return {",,": value.lower(), "^^": value.upper()}.get(operator, UNKNOWN)


def _expand_braces(word: str) -> Iterator[str]:
    """Yield each result of brace expansion. A range like {1..9} is left as it is, since no check depends on numbers."""
    if not (match := _BRACES.search(word)):
        yield word
        return
    inside = match[1]
    for choice in inside.split(",") if "," in inside else map(chr, range(ord(inside[0]), ord(inside[-1]) + 1)):
        yield from _expand_braces(word[: match.start()] + choice + word[match.end() :])


def _expand_tilde(word: str, shell: ShellState) -> str:
    if not (match := re.match(r"(\w+=)?~([\w+-]*)(?=/|$)", word)):
        return word
    name = {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(match[2])
    home = "".join(shell.variables.get(name, [UNKNOWN])) if name else os.path.expanduser(f"~{match[2]}")
    return (match[1] or "") + (UNKNOWN if home.startswith("~") else home.translate(_QUOTE)) + word[match.end() :]


def _expand_glob(field: str, cwd: str) -> list[str]:
    plain = field.translate(_UNQUOTE)
    if not glob.has_magic(field):
        return [plain]
    pattern = "".join(char if char in "*?[" else glob.escape(char.translate(_UNQUOTE)) for char in field)
    pattern = re.sub(r"^/proc/[^/]+/cwd/", "./", pattern.replace("[^", "[!"))
    if matches := sorted(itertools.islice(glob.iglob(pattern, root_dir=cwd), _MAX_WORDS)):
        return matches
    # No file matches yet, but one may by the time the command runs. So assume a protected name that fits the pattern.
    parts = [
        next((name for name in _PROTECTED_NAMES if part.startswith(".") and fnmatch.fnmatchcase(name, part)), part)
        for part in plain.split("/")
    ]
    return ["/".join(parts)]

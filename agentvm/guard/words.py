"""What Bash would make of a word: quotes, variables, substitutions, braces, tildes, splitting and globs."""

import codecs
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator
from typing import Protocol

from agentvm.guard import policy, syntax
from agentvm.guard.denial import UNKNOWN, UncheckedError

_MOST_WORDS = 2000

# While a word is expanded, what is quoted in it is swapped for look-alikes that mean nothing.
_SPECIAL = " \t\n{},*?[~"
_INERT = "".join(chr(0xE100 + ord(char)) for char in _SPECIAL)
_EMPTY = "\ue003"  # Keeps "" a word.
_QUOTE = str.maketrans(_SPECIAL, _INERT)
_UNQUOTE = str.maketrans(_INERT, _SPECIAL, _EMPTY)

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_BRACED = re.compile(r"(!?)(\w+|[@*])(?:\[(.*?)\])?(:?[-=+?]|##?|%%?|//?|,,|\^\^|:|$)(.*)", re.DOTALL)
_ANSI_C = re.compile(r"\$'((?:\\.|[^'\\])*)'", re.DOTALL)
_PLAIN = re.compile(r"""[^\\'"$`<>]+|.""", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*|[A-Za-z]\.\.[A-Za-z])\}")
_DIRECTORIES = [place[:-1] for place in policy.home_places(workstation=False) if place.endswith("/")]
_GUARDED_NAMES = (".env", ".env.local", *_DIRECTORIES, ".git", ".claude")


class Scope(Protocol):
    cwd: str
    variables: dict[str, list[str]]

    def output(self, script: str) -> str:
        """Check a substitution, and return what it would print."""

    def pipe(self, script: str) -> str:
        """Check a process substitution, and return the name of its file."""


def expand(word: str, scope: Scope) -> list[str]:
    spellings = itertools.islice(_braces(_substitute(word, scope)), _MOST_WORDS + 1)
    fields = [field for spelling in spellings for field in re.findall(r"[^ \t\n]+", _tilde(spelling, scope))]
    if len(fields) > _MOST_WORDS and "{" in word:
        raise UncheckedError("a word of the command expands to too many")
    return [name for field in fields for name in _glob(field, scope.cwd)]


def expand_whole(word: str, scope: Scope) -> str:
    """As in an assignment, where nothing is split."""
    return _tilde(_substitute(word, scope), scope).translate(_UNQUOTE)


def expand_template(body: str, scope: Scope) -> str:
    """As in a here-document, where quotes are ordinary characters."""
    return _substitute(body, scope, template=True).translate(_UNQUOTE)


def unescape(text: str) -> str:
    """Backslash escapes, as `$'...'` and printf read them."""
    escape = r"\\(?:[abfnrtv\\'\"]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})"
    return re.sub(escape, lambda found: codecs.decode(found[0], "unicode_escape"), text)


def _substitute(word: str, scope: Scope, *, template: bool = False) -> str:
    result, at, quoted = [], 0, template
    while at < len(word):
        char, pair = word[at], word[at : at + 2]
        values, literal, end = None, None, at + 1
        if char == "\\":
            literal, end = pair if quoted and pair[1:] not in '$`"\\\n' else pair[1:].strip("\n"), at + 2
        elif char == '"' and not template:
            literal, quoted = "", not quoted
        elif char == "'" and not quoted:
            end = word.index("'", at + 1) + 1 if "'" in word[at + 1 :] else len(word)
            literal = word[at + 1 : end - 1]
        elif not quoted and (found := _ANSI_C.match(word, at)):
            literal, end = unescape(found[1]), found.end()
        elif not quoted and pair == '$"':
            literal = ""
        elif pair == "$(" or (pair in ("<(", ">(") and not quoted):
            end = syntax.substitution_end(word, at + 1)
            values = [_command(word[at:end], scope)]
        elif char == "`" and "`" in word[at + 1 :]:
            end = word.index("`", at + 1) + 1
            values = [scope.output(word[at + 1 : end - 1])]
        elif pair == "${":
            end = _closing_brace(word, at)
            values = _parameter(word[at + 2 : end - 1], scope)
        elif found := _VARIABLE.match(word, at):
            values, end = _parameter(found[1], scope), found.end()
        elif found := _PLAIN.match(word, at):
            values, end = [found[0]], found.end()

        if literal is not None:
            result.append(_EMPTY + literal.translate(_QUOTE))
        elif values:
            result.append(" ".join(value.translate(_QUOTE) if quoted else value for value in values))
        at = end
    return "".join(result)


def _command(substitution: str, scope: Scope) -> str:
    inside = substitution[2:-1]
    if substitution.startswith("$((") and substitution.endswith("))"):
        _substitute(inside, scope, template=True)
        return UNKNOWN
    return scope.output(inside) if substitution.startswith("$") else scope.pipe(inside)


def _closing_brace(word: str, start: int) -> int:
    depth = 0
    for found in re.compile(r"\\.|\$\{|\}").finditer(word, start):
        depth += {"${": 1, "}": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    raise UncheckedError("a `${` in the command is not closed")


def _parameter(inside: str, scope: Scope) -> list[str]:
    if not (found := _BRACED.fullmatch(inside)):
        _substitute(inside, scope)
        return [UNKNOWN]
    indirect, name, index, operator, operand = found.groups()
    operand, index = expand_whole(operand, scope), expand_whole(index or "0", scope)
    name = "".join(scope.variables.get(name, [])) if indirect else name
    if name in ("@", "*") or name.isdigit():
        name, index = "@", name
    values = scope.variables.get(name, [UNKNOWN])
    if index.isdigit() and values != [UNKNOWN]:
        values = values[int(index) : int(index) + 1]
    elif name == "@" and values != [UNKNOWN]:
        values = values[1:]
    if operator.endswith(("-", "=")):
        return [operand] if values in ([], [""], [UNKNOWN]) else values
    return [_edited(value, operator, operand) for value in values]


def _edited(value: str, operator: str, operand: str) -> str:
    if operator.endswith("+"):
        return operand
    if operator in ("", "?", ":?") or UNKNOWN in value:
        return value
    if operator[0] in "#%":
        cuts = [(value[:n], value[n:]) for n in range(len(value) + 1)]
        kept = [cut[operator[0] == "#"] for cut in cuts if fnmatch.fnmatchcase(cut[operator[0] == "%"], operand)]
        return (min if len(operator) == 2 else max)(kept, key=len, default=value)
    if operator[0] == "/" and not glob.has_magic(operand):
        old, _, new = operand.partition("/")
        return value.replace(old, new, -1 if operator == "//" else 1)
    if operator == ":" and (span := re.fullmatch(r"(\d+)(?::(\d+))?", operand)):
        return value[int(span[1]) :][: int(span[2] or len(value))]
    return {",,": value.lower(), "^^": value.upper()}.get(operator, UNKNOWN)


def _braces(word: str) -> Iterator[str]:
    """Ranges of numbers are left as they are: no rule turns on a number."""
    if not (found := _BRACES.search(word)):
        yield word
        return
    inside = found[1]
    for choice in inside.split(",") if "," in inside else map(chr, range(ord(inside[0]), ord(inside[-1]) + 1)):
        yield from _braces(word[: found.start()] + choice + word[found.end() :])


def _tilde(word: str, scope: Scope) -> str:
    if not (found := re.match(r"(\w+=)?~([\w+-]*)(?=/|$)", word)):
        return word
    name = {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(found[2])
    home = "".join(scope.variables.get(name, [UNKNOWN])) if name else os.path.expanduser(f"~{found[2]}")
    return (found[1] or "") + (UNKNOWN if home.startswith("~") else home.translate(_QUOTE)) + word[found.end() :]


def _glob(field: str, cwd: str) -> list[str]:
    plain = field.translate(_UNQUOTE)
    if not glob.has_magic(field):
        return [plain]
    pattern = "".join(char if char in "*?[" else glob.escape(char.translate(_UNQUOTE)) for char in field)
    pattern = re.sub(r"^/proc/[^/]+/cwd/", "./", pattern.replace("[^", "[!"))
    if matches := sorted(itertools.islice(glob.iglob(pattern, root_dir=cwd), _MOST_WORDS)):
        return matches
    # What it is after may be there by the time that it runs.
    parts = [
        next((name for name in _GUARDED_NAMES if part.startswith(".") and fnmatch.fnmatchcase(name, part)), part)
        for part in plain.split("/")
    ]
    return ["/".join(parts)]

"""Simulations of commands that list names or filter such a list, whose output may become another's arguments."""

import itertools
import os
import re
from contextlib import suppress

from agentvm.guard import policy, tokens
from agentvm.guard.denial import CHANGED_FILES, ENVIRONMENT, EVERY_FILE, TOKEN, UNKNOWN
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

_MAX_NAMES = 200
_PLAIN_LS_OPTIONS = {"-1", "-a", "-A", "-t", "-r", "-S", "--all", "--almost-all", "--color"}
_PLAIN_GREP_OPTIONS = {"-v", "-i", "-E", "-F", "-e", "-z", "--color"}
_PLAIN_PATTERN = re.compile(r"(?:[\w ./=^$|-]|\\[.|])*")


def simulate_ls(command: Command, options: ParsedArguments) -> str:
    paths, given = options.operands or ["."], {name for name, _ in options.given}
    if "-d" in given:
        return _lines(paths)
    names = [path for path in paths if not os.path.isdir(command.resolve(path))]
    if given <= _PLAIN_LS_OPTIONS:
        shows_hidden = options.has("-a -A --all --almost-all")
        for path in paths:
            with suppress(OSError, ValueError), os.scandir(command.resolve(path)) as entries:
                listed = (entry.name for entry in entries if shows_hidden or entry.name[0] != ".")
                names += sorted(itertools.islice(listed, _MAX_NAMES))
    return _lines(names)


def simulate_git(verb: str, options: ParsedArguments) -> str | None:
    """Return the output of a git command that lists files of the checkout, or None if it is another command."""
    named = [f"./{policy.env_file_matching(word) or word.replace('*', UNKNOWN)}" for word in options.operands]
    if verb == "ls-files" and options.has("-d --deleted") and not options.has("-m -o --modified --others"):
        return None  # A deleted file holds no work.
    if verb == "ls-files" and named and not options.has("-m -o --modified --others"):
        return _lines(named)
    if verb in ("ls-files", "status") or (verb == "diff" and options.has("--name-only --name-status")):
        return _lines([CHANGED_FILES, *filter(_is_env_file, named)])
    if options.has("--name-only --name-status") or verb == "ls-tree" or (verb == "grep" and options.has("-l")):
        return _lines([f"./{UNKNOWN}", *filter(_is_env_file, named)])
    return None


def simulate_grep(command: Command, options: ParsedArguments) -> str:
    """Return the lines of stdin that grep may print. Only plain patterns are applied, as dialects differ."""
    if not {name for name, _ in options.given} <= _PLAIN_GREP_OPTIONS:
        return UNKNOWN
    stdin, patterns, inverted = command.stdin, options.values("-e") or options.operands[:1], options.has("-v")
    if not all(map(_PLAIN_PATTERN.fullmatch, patterns)):
        return simulate_rewriting(stdin) if inverted or CHANGED_FILES in stdin else UNKNOWN
    if options.has("-F") or command.name == "fgrep":
        patterns = list(map(re.escape, patterns))
    elif command.name == "grep" and not options.has("-E"):  # In a basic expression, `\|` and `|` change places.
        patterns = [re.sub(r"\\?\|", lambda bar: "|" if bar[0] != "|" else r"\|", each) for each in patterns]
    expression = re.compile("|".join(patterns), re.IGNORECASE if options.has("-i") else 0)
    if ENVIRONMENT in stdin and not inverted:
        return TOKEN if any(os.environ.get(name) and expression.search(f"{name}=") for name in _secrets()) else UNKNOWN
    lines = stdin.replace(EVERY_FILE, EVERY_FILE if inverted else UNKNOWN).splitlines()
    return _lines([line for line in lines if UNKNOWN in line or bool(expression.search(line)) != inverted])


def simulate_rewriting(stdin: str) -> str:
    """Return what is known of stdin after sed, awk, cut or tr: that it lists changed files, or names a .env file."""
    kept = [CHANGED_FILES] * (CHANGED_FILES in stdin) + [line for line in stdin.splitlines() if _is_env_file(line)]
    return _lines([UNKNOWN, *kept]) if kept else UNKNOWN


def _secrets() -> list[str]:
    return [*policy.unprintable_variables(), *tokens.variables()]


def _is_env_file(path: str) -> bool:
    return " " not in path and policy.is_env_file(path.rpartition("/")[2])


def _lines(names: list[str]) -> str:
    return "".join(f"{name}\n" for name in names) or UNKNOWN

"""Works out what may come next on a command line, for the shells' completion scripts.

The project need not be approved, so this only reads files, and offers only names that are plain words to any shell.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import typer

from agentvm import cli
from agentvm.errors import AgentvmError

_PLAIN = re.compile(r"[\w.-]{1,100}:?", re.ASCII)
_MOST_RUNS = 50


def candidates(words: Sequence[str]) -> list[str]:
    """Return the words that could replace the last of `words`, which are the arguments typed so far."""
    *before, current = _split_at_equals(words) or [""]
    if "--" in before:
        return []
    named = [word for word in before if word in cli.COMMANDS]
    if not (before or current.startswith("-")):
        return _matching(cli.LISTED_COMMANDS, current)
    # Typer's own completion cannot fall back to file names, and imports every command.
    root: Any = typer.main.get_command(cli.build_app(named))
    command, pending, stack, operands = root, None, None, 0
    for word in before:
        if pending:
            stack, pending = word if "--stack" in pending.opts else stack, None
        elif word.startswith("-"):
            pending = next((each for each in _options(command) if word in each.opts and not each.is_flag), None)
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
        else:
            operands += 1
    if pending:
        return _matching(_values(pending, stack, current), current)
    if current.startswith("-"):
        return _matching([*(name for each in _options(command) for name in each.opts), "--help"], current)
    if hasattr(command, "commands"):
        return [] if operands else _matching(cli.LISTED_COMMANDS if command is root else command.commands, current)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    argument = next((each for place, each in enumerate(arguments) if place == operands or each.nargs == -1), None)
    return _matching(_values(argument, stack, current), current) if argument else []


def _split_at_equals(words: Sequence[str]) -> list[str]:
    """Turn --stack=NAME into two words, whether it comes as one word or, from bash, as three."""
    result: list[str] = []
    for place, word in enumerate(words, 1):
        if word != "=":
            result += word.split("=", 1) if word.startswith("--") else [word]
        elif place == len(words):
            result.append("")
    # bash also splits GUEST:PATH, and a guest's path cannot be completed offline.
    return [*result, "--", ""] if ":" in result[-2:] else result


def _options(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "option" and not each.hidden]


def _matching(names: Iterable[str], start: str) -> list[str]:
    return [name for name in dict.fromkeys(names) if name.startswith(start) and _PLAIN.fullmatch(name)]


def _values(parameter: Any, stack: str | None, current: str) -> list[str]:
    """Return a parameter's possible values. Its placeholder in the help, such as GUEST or ID, says what it takes."""
    if re.fullmatch(r"[a-z]+(\|[a-z]+)+", parameter.metavar or ""):
        return str(parameter.metavar).split("|")
    kinds = {*re.findall("[A-Z]+", parameter.metavar or ""), *parameter.opts}
    if kinds & {"--stack", "--repo", "GUEST", "ID", "SOURCE"}:
        with suppress(AgentvmError, OSError, ValueError):
            return _project_names(kinds, stack, current)
    return []


def _project_names(kinds: set[str], stack: str | None, current: str) -> list[str]:
    from agentvm.project import Project
    from agentvm.project.layout import STACK_VARIABLE, load_stack

    project = Project.locate()
    if "--stack" in kinds:
        return [name for name in project.stack_names() if not name.startswith("-")]
    if "ID" in kinds:
        is_chosen = stack or os.environ.get(STACK_VARIABLE)  # Otherwise a run is looked for in every stack.
        names = [project.stack(stack).name] if is_chosen else project.stack_names()
        directories = filter(None, (project.existing("stacks", name, "runs") for name in names))
        records = [record for runs in directories for record in runs.glob("[!-]*/record.json")]
        records.sort(key=os.path.getmtime, reverse=True)
        return [*(record.parent.name for record in records[:_MOST_RUNS]), "last"]
    files = project.stack(stack)
    if not files.file.is_file():  # Reading a pipe or a terminal would never end.
        return []
    declared = load_stack(files.file)
    if "--repo" in kinds:
        return list(declared.repos)
    if "SOURCE" in kinds:  # The shell offers files only if this offers nothing, so give way to any that match.
        has_file = any(name.startswith(current) for name in os.listdir())  # noqa: PTH208
        return [] if has_file else [f"{name}:" for name in declared.guests]
    return list(declared.guests)

"""The policy, applied to one of Claude Code's tool calls."""

import os
import re
from typing import Any

from agentvm.guard.denial import DeniedError, UncheckedError
from agentvm.guard.paths import Files

LONGEST_COMMAND = 1 << 18

_PATH_KEYS = ("file_path", "notebook_path", "path")
_WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit")


def check(tool: str, arguments: dict[str, Any], cwd: str, *, allow_sudo: bool = False) -> None:
    """Raises DeniedError, or returns."""
    if arguments.get("dangerouslyDisableSandbox") not in (None, False, "false"):
        raise DeniedError("sandbox", "commands stay in the sandbox. Tell the user what it is in the way of.")
    if tool == "Bash" or (tool == "Monitor" and "command" in arguments):
        _check_command(_text(arguments, "command"), cwd, allow_sudo)
        return

    files = Files()
    paths = [_expanded(arguments[key]) for key in _PATH_KEYS if isinstance(arguments.get(key), str)]
    if tool in ("Read", *_WRITERS) and not paths:
        raise UncheckedError("the call names no file")
    for path in paths or ["."] * (tool in ("Grep", "Glob")):
        if tool in _WRITERS or re.search(r"^mcp__.*(write|edit|move|delete|create)", tool):
            files.check_write(path, cwd)
        if tool == "Glob":
            files.check_look(os.path.join(path, _expanded(_text(arguments, "pattern"))), cwd)
        elif tool != "Write":  # An edit shows the lines around it.
            files.check_read(path, cwd, tree=tool == "Grep")
    if tool == "Grep" and arguments.get("glob"):
        from agentvm.guard.file_commands import aimed_at

        for name in filter(None, map(aimed_at, re.split(r"[{}, ]", _text(arguments, "glob")))):
            files.check_read(name, cwd)


def _check_command(command: str, cwd: str, allow_sudo: bool) -> None:
    from agentvm.guard.shell import Shell  # Only here, as the other tools need not wait for the parser.

    if len(command) > LONGEST_COMMAND:
        raise UncheckedError("the command is too long")
    if "\0" in command:
        raise UncheckedError("the command has a NUL in it")
    Shell(cwd, allow_sudo=allow_sudo).run(command)


def _text(arguments: dict[str, Any], key: str) -> str:
    if not isinstance(value := arguments.get(key), str):
        raise UncheckedError(f"the call's {key} is not text")
    return value


def _expanded(path: str) -> str:
    return os.path.expanduser(re.sub(r"^\$\{?HOME\}?(?=/)", "~", path.strip()))

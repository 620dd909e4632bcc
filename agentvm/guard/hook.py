"""The guard's entry point. It reads a tool call as JSON from stdin, and exits with 0 to allow it or 2 to deny it.

An agent treats every exit status except 2 as permission to go ahead, so every failure here must exit with 2.
"""

import json
import os
import re
import signal
import sys
from contextlib import suppress
from typing import Any

from agentvm.guard import audit, checkout, ending, outdated, patch, policy
from agentvm.guard.denial import DeniedError, UncheckableError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.paths import FileSystem

TIMEOUT = 10
MAX_COMMAND_LENGTH = 1 << 18

_MAX_INPUT_LENGTH = 32 << 20
_PATH_KEYS = ("file_path", "notebook_path", "path")
_WRITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")


def main(arguments: list[str]) -> int:
    if arguments == [ending.FLAG]:
        return ending.main()
    event: dict[str, Any] = {}
    denial = None
    try:
        _read_and_check_call(ParsedArguments(arguments, "--timeout"), event)
    except DeniedError as error:
        denial = error
    except BaseException as error:
        denial = DeniedError("unchecked", f"the guard failed to check the call ({error!r:.200}). Tell the user.")
    finally:
        signal.alarm(0)
    try:
        audit.log_call(_without_patch_text(event), denial)
    except BaseException as error:
        denial = denial or DeniedError("audit", f"the audit log cannot be written ({error}). Tell the user.")
    if denial:
        with suppress(OSError, ValueError):
            print(f"Denied by agentvm guard ({denial.rule}): {denial}", file=sys.stderr)
    elif isinstance(session := event.get("session_id"), str):
        outdated.notify_once(session)
    return 2 if denial else 0


def _read_and_check_call(options: ParsedArguments, event: dict[str, Any]) -> None:
    """Read a tool call from stdin into `event`, and check it. main() logs `event` even if the check raises."""
    if options.operands or {name for name, _ in options.given} - {"--timeout", "--allow-sudo"}:
        raise DeniedError("unchecked", "the guard accepts only --timeout SECONDS and --allow-sudo. Tell the user.")
    signal.signal(signal.SIGALRM, _deny_on_timeout)
    signal.alarm(int("".join(options.values("--timeout")[-1:]) or TIMEOUT))
    if len(text := sys.stdin.read(_MAX_INPUT_LENGTH + 1)) > _MAX_INPUT_LENGTH:
        raise UncheckableError("the call is too large")
    match json.loads(text):
        case {"tool_name": str(tool), "tool_input": dict(arguments)} as call if tool:
            event.update(call)
            cwd = os.path.abspath(call.get("cwd") or ".")
            check_tool_call(tool, arguments, cwd, allow_sudo=options.has("--allow-sudo"))
        case _:
            raise DeniedError("unchecked", "the guard's input is not a tool call. Tell the user.")


def _without_patch_text(event: dict[str, Any]) -> dict[str, Any]:
    """A patch holds the contents of files, which may be secret, so only its paths are logged."""
    if event.get("tool_name") != patch.TOOL:
        return event
    paths = patch.paths(str(event["tool_input"].get("command")))
    return event | {"tool_input": {"file_path": ", ".join(paths), "paths": paths}}


def _deny_on_timeout(*_: object) -> None:
    # Raise a plain DeniedError: some checks catch UncheckableError and carry on, but a timeout must deny the call.
    raise DeniedError("unchecked", "checking the call took too long. Simplify it, or split it into several.")


def check_tool_call(tool: str, arguments: dict[str, Any], cwd: str, *, allow_sudo: bool = False) -> None:
    """Raise DeniedError if the tool call breaks a rule."""
    if arguments.get("dangerouslyDisableSandbox") not in (None, False, "false"):
        raise DeniedError("sandbox", "commands must run in the sandbox. Tell the user what the sandbox is blocking.")
    if tool == "PowerShell":
        raise DeniedError("unchecked", "the guard cannot read PowerShell. Use the Bash tool.")
    if tool == "Bash" or (tool == "Monitor" and "command" in arguments):
        _check_shell_command(_string_argument(arguments, "command"), cwd, allow_sudo)
        return

    files = FileSystem(checkout.find())
    if tool == patch.TOOL:
        patch.check(_string_argument(arguments, "command"), files, cwd)
        return
    paths = [_expand_home(arguments[key]) for key in _PATH_KEYS if isinstance(arguments.get(key), str)]
    if tool in ("Read", "view_image", *_WRITING_TOOLS) and not paths:
        raise UncheckableError("the call names no file")
    for path in paths or ["."] * (tool in ("Grep", "Glob")):
        if tool in _WRITING_TOOLS or re.search(r"^mcp__.*(write|edit|move|delete|create)", tool):
            files.check_write(path, cwd)
        if tool == "Glob":
            files.check_list(os.path.join(path, _expand_home(_string_argument(arguments, "pattern"))), cwd)
        elif tool != "Write":  # An edit counts as a read, because its result shows the surrounding lines.
            files.check_read(path, cwd, recursive=tool == "Grep")
    if tool == "Grep" and arguments.get("glob"):
        for pattern in re.split(r"[{}, ]", _string_argument(arguments, "glob")):
            if env_file := policy.env_file_matching(pattern):
                files.leave_checkout()  # A pattern matches files in any directory.
                files.check_read(env_file, cwd)


def _check_shell_command(command: str, cwd: str, allow_sudo: bool) -> None:
    from agentvm.guard import programs, shell  # Imported late, because they load the slow Bash parser.

    if len(command) > MAX_COMMAND_LENGTH:
        raise UncheckableError("the command is too long")
    if "\0" in command:
        raise UncheckableError("the command contains a NUL character")
    files = FileSystem(own := checkout.find())
    files.enter(cwd, "/")
    shell.Shell(cwd, files, programs.check_command, allow_sudo=allow_sudo).run(command)
    # With loops and conditions, any part of the command may run in a directory that a later part enters.
    if own and files.has_left_checkout:
        (files := FileSystem(own)).leave_checkout()
        shell.Shell(cwd, files, programs.check_command, allow_sudo=allow_sudo).run(command)


def _string_argument(arguments: dict[str, Any], key: str) -> str:
    if not isinstance(value := arguments.get(key), str):
        raise UncheckableError(f"the call's {key} is not a string")
    return value


def _expand_home(path: str) -> str:
    return os.path.expanduser(re.sub(r"^\$\{?HOME\}?(?=/)", "~", path.strip()))

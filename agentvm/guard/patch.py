"""Checks the `apply_patch` of Codex and OpenCode by every file that the patch writes, moves or deletes.

Their parsers forgive different things. So any line that either could take for a file's header counts as one, wherever
it is, and each way to read its path is checked.
"""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agentvm.guard.denial import UNKNOWN, DeniedError
from agentvm.guard.paths import FileSystem

if TYPE_CHECKING:  # The shell's parser is slow to load.
    from agentvm.guard.shell import Command

TOOL = "apply_patch"

_SPACE = r"[\s\ufeff]"  # JavaScript trims a byte order mark too.
_HEADER = re.compile(rf"{_SPACE}*\*\*\* (Add File|Update File|Delete File|Move to):(.*)", re.IGNORECASE)
_MARKER = re.compile(rf"\*\*\* (?:Begin Patch|End Patch|End of File|Environment ID:.*){_SPACE}*")
_FORMAT = "Put it between `*** Begin Patch` and `*** End Patch`, with a line such as `*** Update File: PATH` for each."


def paths(patch: str) -> list[str]:
    """Return the paths that the patch names, even if it is malformed."""
    return [path.strip() for _, path in _headers(patch)]


def check(patch: str, files: FileSystem, cwd: str) -> None:
    headers = list(_headers(patch))
    if not (headers and "*** Begin Patch" in patch and "*** End Patch" in patch):
        raise DeniedError("unchecked", f"the guard cannot tell which files the patch changes. {_FORMAT}")
    for line in patch.split("\n"):
        if line.startswith("***") and not (_HEADER.match(line) or _MARKER.fullmatch(line)):
            raise DeniedError("unchecked", f"the patch has a `***` line that the guard does not know. {_FORMAT}")
    for action, written in headers:
        for path in _readings(written, cwd):
            files.check_write(path, cwd)
            if action == "update file":  # It could move a secret to a readable name, or show it in an error.
                files.check_read(path, cwd)


def _headers(patch: str) -> Iterator[tuple[str, str]]:
    for line in patch.split("\n"):
        if header := _HEADER.match(line):
            yield header[1].lower(), header[2].removeprefix(" ").removesuffix("\r")


def _readings(written: str, cwd: str) -> list[str]:
    """Return each path that a tool may take the text for: trimmed or not, and with `..` before or after links."""
    trimmed = re.sub(rf"^{_SPACE}+|{_SPACE}+$", "", written)
    if not trimmed or re.search(r"[\x00-\x1f]", trimmed) or trimmed.lower().startswith("file:"):
        raise DeniedError("unchecked", "a path in the patch is empty, is a URL or has a control character. Correct it.")
    texts = [trimmed, written.rstrip(), written, os.path.expanduser(trimmed)]
    return list(dict.fromkeys([*texts, *(os.path.normpath(os.path.join(cwd, text)) for text in texts)]))


def _check_command(command: "Command") -> None:
    patch = command.arguments[0] if command.arguments else command.stdin
    if UNKNOWN in patch:
        raise DeniedError("unchecked", "the patch is known only once the command runs. Use the apply_patch tool.")
    check(patch, command.shell.files, command.shell.cwd)


RULES = {"apply_patch applypatch": _check_command}

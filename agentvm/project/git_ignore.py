"""Making git ignore the `.agentvm` link. A user's `.agentvm/` pattern is not enough: it matches only a directory."""

import os
from collections.abc import Iterable
from pathlib import Path

from agentvm import process, progress
from agentvm.errors import AgentvmError

_PATTERNS = (b".agentvm", b".agentvm-*")


def exclude_private_files(root: Path) -> None:
    """Add `.agentvm` patterns to the repository's `info/exclude`, which, unlike .gitignore, needs no commit."""
    if not (exclude := _exclude_file(root)):
        return
    try:
        exclude.parent.mkdir(exist_ok=True)
        append_missing_lines(exclude, _PATTERNS)
    except OSError as error:
        progress.say(f"warning: {exclude}: {error.strerror}; have git ignore `.agentvm`, with no `/` after it")


def append_missing_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Append the lines that the file lacks. Unlike a rewrite, this keeps the file's bytes, its mode and any symlink."""
    before = path.read_bytes() if path.exists() else b""
    if missing := b"".join(line + b"\n" for line in lines if line not in before.splitlines()):
        with path.open("ab") as file:
            file.write(missing if before[-1:] in b"\n" else b"\n" + missing)


def edited_exclude_file(root: Path) -> Path | None:
    """Return the repository's `info/exclude` file if agentvm has added its patterns there."""
    exclude = _exclude_file(root)
    return exclude if exclude and exclude.exists() and _PATTERNS[-1] in exclude.read_bytes().splitlines() else None


def _exclude_file(root: Path) -> Path | None:
    try:
        answer = process.run(["git", "rev-parse", "--git-path", "info/exclude"], cwd=root).stdout
    except AgentvmError:  # There is no repository, or no git.
        return None
    return root / os.fsdecode(answer.removesuffix(b"\n"))

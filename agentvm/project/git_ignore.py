"""Keeping `.agentvm` out of git. A pattern that ends in `/` does not match a link, so the user's own may not do."""

import os
from pathlib import Path

from agentvm import process, progress
from agentvm.errors import AgentvmError

_PATTERNS = (b".agentvm", b".agentvm-*")


def ignore_ours(root: Path) -> None:
    """Use the repository's `info/exclude`, so that no file changes that the user would have to commit."""
    if not (exclude := _exclude_file(root)):
        return
    before = exclude.read_bytes() if exclude.exists() else b""
    if missing := [pattern for pattern in _PATTERNS if pattern not in before.splitlines()]:
        try:
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("ab") as file:
                file.write((b"" if before[-1:] in b"\n" else b"\n") + b"\n".join([*missing, b""]))
        except OSError as error:
            progress.say(f"warning: {exclude}: {error.strerror}; have git ignore `.agentvm`, with no `/` after it")


def file_with_ours(root: Path) -> Path | None:
    exclude = _exclude_file(root)
    return exclude if exclude and exclude.exists() and _PATTERNS[-1] in exclude.read_bytes().splitlines() else None


def _exclude_file(root: Path) -> Path | None:
    try:
        answer = process.run(["git", "rev-parse", "--git-path", "info/exclude"], cwd=root).stdout
    except AgentvmError:  # There is no repository, or no git.
        return None
    return root / os.fsdecode(answer.removesuffix(b"\n"))

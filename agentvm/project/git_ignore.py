"""Keeping `.agentvm` out of git. A pattern that ends in `/` does not match a link, so the user's own may not do."""

import os
from contextlib import suppress
from pathlib import Path

from agentvm import process
from agentvm.errors import AgentvmError

_PATTERNS = (b".agentvm", b".agentvm-*")


def ignore_ours(root: Path) -> None:
    """Use the repository's `info/exclude`, so that no file changes that the user would have to commit."""
    with suppress(AgentvmError):  # There is no repository, or no git.
        answer = process.run(["git", "rev-parse", "--git-path", "info/exclude"], cwd=root).stdout
        exclude = root / os.fsdecode(answer.removesuffix(b"\n"))
        before = exclude.read_bytes() if exclude.exists() else b""
        if missing := [pattern for pattern in _PATTERNS if pattern not in before.splitlines()]:
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("ab") as file:
                file.write((b"" if before[-1:] in b"\n" else b"\n") + b"\n".join([*missing, b""]))

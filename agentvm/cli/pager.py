"""Shows long text in the pager that git would use."""

import os
import sys
import tempfile
from collections.abc import Iterable

from agentvm import process

_NOT_FOUND = 127  # A shell's exit status for a program that is not installed.


def page(lines: Iterable[str]) -> None:
    """Print lines that are safe for a terminal. On one, they go through the user's pager."""
    pager = _pager() if sys.stdout.isatty() else None
    if not pager:
        for line in lines:
            print(line)
        return
    with tempfile.NamedTemporaryFile("w", encoding=sys.stdout.encoding, errors="backslashreplace") as text:
        text.writelines(f"{line}\n" for line in lines)
        text.flush()
        # Like git, this has a shell read the setting, and tells `less` to keep colours and skip short texts.
        command = ["sh", "-c", f'exec <"$1"; {pager}', "pager", text.name]
        if text.tell() and process.attach(command, env={"LESS": os.environ.get("LESS", "FRX")}) == _NOT_FOUND:
            process.attach(["cat", text.name])


def _pager() -> str | None:
    pager = os.fsdecode(process.run(["git", "var", "GIT_PAGER"], check=False, timeout=30).stdout).strip()
    return None if pager in ("", "cat") else pager

"""The part of `agentvm harden` that runs as root. It reads a list of steps as JSON from stdin, and carries them out.

It is run as a script by a Python without packages, so it imports only the standard library.
"""

import base64
import compileall
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any


def _write(path: Path, content: str, mode: int = 0o644, owner: tuple[int, int] | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Claude Code reads every *.json in the directory, so the draft has another suffix.
    (draft := path.with_name(f".{path.name}.draft")).unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(base64.b64decode(content))
        file.flush()
        if owner:
            os.fchown(file.fileno(), *owner)
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    draft.replace(path)


def _carry_out(action: str, path: Path, details: dict[str, Any]) -> None:
    if action == "write":
        _write(path, **details)
    elif action == "delete":
        path.unlink(missing_ok=True)
    elif action == "delete if empty":
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    elif action == "replace program":
        if path.exists():
            shutil.rmtree(path)
        for name, content in details.items():
            _write(path / name, content)
        if details:
            compileall.compile_dir(path, quiet=2)  # The hook's users cannot write here, and it would start slowly.
    else:
        raise ValueError(action)


if __name__ == "__main__":
    os.umask(0o022)  # Claude Code runs with no policy at all if it cannot read the file.
    try:
        for step, name, arguments in json.load(sys.stdin):
            _carry_out(step, Path(name), arguments)
    except OSError as error:
        sys.exit(str(error))

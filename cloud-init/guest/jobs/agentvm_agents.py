"""What the runner does for every coding agent. The workstation sends the facts: see agentvm/guest/job_runner.py."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from agentvm_account import files_below


@functools.cache
def facts(name: str) -> list[str]:
    return list(json.loads(Path(__file__).with_suffix(".json").read_bytes())[name])


def is_private(path: str) -> bool:
    """Return whether a path below a home is part of an agent's sign-in or conversations, which no job may get."""
    return path.startswith(tuple(facts("private")))  # An agent names its backups and journals after the file.


def records(home: Path, temporary: Path) -> Iterator[Path]:
    """Yield the files in which an agent may have left a secret, except for those that masking would break."""

    def matches(patterns: list[str]) -> set[Path]:
        found: set[Path] = set()
        for pattern in patterns:
            with contextlib.suppress(OSError):
                found.update((temporary if pattern[0] == "/" else home).glob(pattern.removeprefix("/tmp/")))
        return found

    places = matches(facts("masked"))
    return iter({path for place in places for path in (place, *files_below(place))} - matches(facts("unmasked")))


def make_unreadable(root: Path) -> None:
    """Make the agents' programs unreadable, so that the user's other processes cannot read their credentials.

    Linux hides the environment and memory of a process whose program the user may run but not read.
    """
    for program in facts("programs"):
        with contextlib.suppress(FileNotFoundError), (root / program).open("rb") as file:
            if file.read(4) == b"\x7fELF":  # Binaries only: an unreadable script could not be run.
                os.fchmod(file.fileno(), 0o711)

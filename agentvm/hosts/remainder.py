"""What `down --all` cannot or will not remove."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remainder:
    what: str
    commands: tuple[str, ...]

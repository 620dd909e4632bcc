"""One line of what `agentvm doctor` reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    result: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None

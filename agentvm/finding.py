"""The result of one check made by `agentvm doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    result: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None

"""A row, and how it is measured."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Trial = Callable[[], float]  # Does the thing once, and returns the seconds that count: not those of its set-up.


@dataclass(frozen=True)
class Row:
    name: str
    subject: Trial
    baseline: Trial
    runs: int = 3


@dataclass(frozen=True)
class Medians:
    subject: float
    baseline: float

    @property
    def ratio(self) -> float:
        return self.subject / self.baseline


def measure(row: Row) -> Medians:
    """In turns, so that whatever else the machine is doing weighs on both."""
    pairs = [(row.subject(), row.baseline()) for _ in range(row.runs)]
    return Medians(*map(statistics.median, zip(*pairs, strict=True)))


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start

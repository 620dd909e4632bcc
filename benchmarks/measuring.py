"""Timing a benchmark. A benchmark, called a row, compares a subject (the thing measured) with a baseline."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Trial = Callable[[], float]  # Runs something once and returns how many seconds it took, without its set-up.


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
    """Time the subject and the baseline alternately, so that other load on the machine affects both alike."""
    pairs = [(row.subject(), row.baseline()) for _ in range(row.runs)]
    return Medians(*map(statistics.median, zip(*pairs, strict=True)))


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start

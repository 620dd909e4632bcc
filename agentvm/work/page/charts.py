"""Lays out the page's two charts: the night by guest, and one run by tool and host. Positions are percentages."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from agentvm.guest.gateway import ALLOWED
from agentvm.spec.work import format_duration
from agentvm.work.runs.record import Contact, Record

_MAX_TOOL_LANES = 5
_MARK_WIDTH = 0.8
_MAX_TICKS = 6
_TICK_SECONDS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400
_DRAWING_ORDER = ("ok", "none", "error", "denied")


@dataclass(frozen=True)
class Mark:
    start: float
    width: float
    kind: str
    run: str = ""


@dataclass(frozen=True)
class Lane:
    name: str
    marks: list[Mark]
    count: int
    failed: int = 0
    denied: int = 0
    is_host: bool = False


@dataclass(frozen=True)
class Chart:
    lanes: list[Lane]
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Span:
    """The time for which a run occupied its guest."""

    run: str
    guest: str
    kind: str
    start: datetime
    end: datetime


def night(spans: Sequence[Span]) -> Chart | None:
    if not spans:
        return None
    start = min(span.start for span in spans).astimezone()
    length = max((max(span.end for span in spans) - start).total_seconds(), 1)
    by_guest = defaultdict(list)
    for span in spans:
        first, last = ((moment - start).total_seconds() for moment in (span.start, span.end))
        by_guest[span.guest].append(_mark(first, last, length, span.kind, span.run))
    step = _tick_step(length)
    since_midnight = (start - start.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()
    offsets = range(round(-since_midnight % step), int(length), step)
    style = "%b %d" if step >= _DAY else "%a %H:%M" if length > _DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
    ticks = [(offset, f"{(start + timedelta(seconds=offset + 0.5)).astimezone():{style}}") for offset in offsets]
    lanes = [Lane(guest, marks, len(marks)) for guest, marks in sorted(by_guest.items())]
    return Chart(lanes, _placed(ticks, length))


def activity(record: Record, contacts: Sequence[Contact]) -> Chart:
    """Return a lane for each of the most used tools, and one for each contact. Untimed calls are spaced evenly."""
    calls = record.tool_calls
    is_timed = all(call.at is not None for call in calls)
    times = [(call.at or 0) if is_timed else number for number, call in enumerate(calls)]
    took = (record.ended - record.started).total_seconds() if record.started and record.ended else max(times, default=0)
    length = max(took if is_timed else len(calls), 1)
    counts = Counter(call.name for call in calls)
    named = [name for name, _ in counts.most_common(_MAX_TOOL_LANES)]
    moments = defaultdict(list)
    for call, time in zip(calls, times, strict=True):
        moments[call.name if call.name in named else None].append((time, call.result))
    lanes = [_tool_lane(name, moments[name], length) for name in named]
    if others := moments[None]:
        lanes.append(_tool_lane("Other tools", others, length))
    for contact in contacts:
        kind, first = "host" if contact.verdict == ALLOWED else "denied", contact.first
        marks = [_mark(first, contact.last or first, length, kind)] if is_timed and first is not None else []
        denied = contact.count if kind == "denied" else 0
        lanes.append(Lane(contact.name, marks, contact.count, denied=denied, is_host=True))
    offsets = range(0, int(length), _tick_step(length)) if is_timed else range(0)
    return Chart(lanes, _placed([(offset, format_duration(offset)) for offset in offsets], length))


def _tool_lane(name: str, moments: Sequence[tuple[float, str]], length: float) -> Lane:
    """Return a lane with one mark for each percent of the run in which there was a call, showing the worst result."""
    marks = {}
    for time, result in sorted(moments, key=lambda moment: _DRAWING_ORDER.index(moment[1])):
        mark = _mark(time, time, length, result)
        marks[int(mark.start)] = mark
    results = Counter(result for _, result in moments)
    return Lane(name, list(marks.values()), len(moments), results["error"], results["denied"])


def _mark(first: float, last: float, length: float, kind: str, run: str = "") -> Mark:
    start = min(max(100 * first / length, 0), 100 - _MARK_WIDTH)
    width = min(max(100 * last / length - start, _MARK_WIDTH), 100 - start)
    return Mark(round(start, 2), round(width, 2), kind, run)


def _tick_step(length: float) -> int:
    whole_days = (int(length / _MAX_TICKS / _DAY) + 1) * _DAY
    return next((step for step in _TICK_SECONDS if length / step <= _MAX_TICKS), whole_days)


def _placed(ticks: Iterable[tuple[int, str]], length: float) -> list[tuple[float, str]]:
    """Turn seconds into positions, and drop a tick whose label would run off the right edge."""
    return [(round(100 * offset / length, 2), label) for offset, label in ticks if offset / length < 0.9]

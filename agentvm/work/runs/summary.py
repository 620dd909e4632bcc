"""Adds up a run's events into what its record keeps."""

from dataclasses import replace
from typing import TypeVar

from agentvm.agents import events
from agentvm.work.runs.events import Line, Prepared, Transcript, readable, tool_call
from agentvm.work.runs.record import ToolCall

N = TypeVar("N", int, float)

_MAX_TOOL_CALLS = 5000


class RunSummary:
    def __init__(self, agent: str) -> None:
        self._transcript = Transcript(agent)
        self.prepared: Prepared | None = None
        self.started: events.Started | None = None
        self.retry: events.Retrying | None = None  # The last failed request, unless a later one has succeeded.
        self.ended: events.Ended | None = None
        self.spent = events.Spent()
        self.call_count = 0
        self.calls: dict[str | None, ToolCall] = {}
        self._denied: set[str | None] = set()

    @property
    def denials(self) -> int:
        return len(self._denied)

    def add(self, raw: bytes) -> None:
        line = self._transcript.read(raw) or Line()
        self.prepared = self.prepared or line.prepared
        for event in line.events:
            match event:
                case events.Started():
                    self.started = event
                case events.Retrying():
                    self.retry = event
                case events.Said():
                    self.retry = None
                case events.Called():
                    self.retry = None
                    # The runner may report a denial before the agent reports the call.
                    if event.id not in self._denied:
                        self._count(event, line.at)
                case events.Denied():
                    self._deny(event, line.at)
                case events.Returned() if event.id in self.calls and event.id not in self._denied:
                    self.calls[event.id].result = "error" if event.is_error else "ok"
                case events.Spent():
                    self._spend(event)
                case events.Ended():
                    self.ended = replace(event, text=readable(event.text))

    def _count(self, event: events.Called | events.Denied, at: float | None) -> None:
        self.call_count += 1
        if len(self.calls) < _MAX_TOOL_CALLS:
            self.calls.setdefault(event.id, tool_call(event, at))

    def _deny(self, event: events.Denied, at: float | None) -> None:
        if event.id not in self.calls and event.id not in self._denied:
            self._count(event, at)
        self._denied.add(event.id)
        if call := self.calls.get(event.id):
            call.result = "denied"

    def _spend(self, more: events.Spent) -> None:
        spent = self.spent
        self.spent = events.Spent(
            turns=_sum(spent.turns, more.turns),
            tokens=_sum(spent.tokens, more.tokens),
            cost_usd=_sum(spent.cost_usd, more.cost_usd),
            session_cost_usd=spent.session_cost_usd if more.session_cost_usd is None else more.session_cost_usd,
            session_tokens=spent.session_tokens if more.session_tokens is None else more.session_tokens,
        )


def _sum(total: N | None, more: N | None) -> N | None:
    return total if more is None else more + (total or 0)

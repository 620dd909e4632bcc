"""Lists what a run did, in order: the agent's words, its tool calls with their output, and the hosts that it tried."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

from agentvm.agents import events
from agentvm.guest.gateway import ALLOWED
from agentvm.work.page import text
from agentvm.work.page.text import Excerpt
from agentvm.work.runs.events import Transcript, tool_call
from agentvm.work.runs.record import Contact, Record, ToolCall

# These bound the memory that one event takes to parse, and the time that a transcript takes.
_MAX_EVENT_BYTES = 1 << 20
_MAX_EVENT_OBJECTS = 20_000
_MAX_EVENTS_AND_BLOCKS = 200_000

_WORDS_BYTES, _OUTPUT_BYTES, _MARKUP_BYTES = 1500, 700, 260


@dataclass
class Step:
    kind: Literal["words", "call", "host"]
    at: float | None
    name: str
    subject: Excerpt
    result: str = "ok"
    output: Excerpt = field(default_factory=Excerpt)
    call_id: str | None = None


class Steps:
    """The first and the last steps of a run, as many as fit. Those between them are only counted."""

    def __init__(self, room: int) -> None:
        self.first: list[Step] = []
        self.last: deque[Step] = deque()
        self.left_out = 0
        self.unread_events = 0
        self.is_transcript_missing = False
        self.is_read_to_end = True
        self._room_in_first = self._room_in_last = room // 2
        self._calls: dict[str | None, Step] = {}

    def __len__(self) -> int:
        return len(self.first) + self.left_out + len(self.last)

    def add(self, step: Step) -> None:
        if step.call_id:
            self._calls[step.call_id] = step
        if not (self.last or self.left_out) and self._reserved(step) <= self._room_in_first:
            self._room_in_first -= self._reserved(step)
            self.first.append(step)
            return
        self.last.append(step)
        self._room_in_last -= self._reserved(step)
        while self._room_in_last < 0:
            dropped = self.last.popleft()
            self._calls.pop(dropped.call_id, None)
            self._room_in_last += self._reserved(dropped)
            self.left_out += 1

    def call(self, call_id: str | None) -> Step | None:
        return self._calls.get(_short_id(call_id))

    @staticmethod
    def _reserved(step: Step) -> int:
        """Return the room that a step takes. A call's output comes in a later event, so room is kept for it."""
        return _MARKUP_BYTES + text.size(step.name + step.subject.text) + (_OUTPUT_BYTES if step.call_id else 0)


def load(record: Record, transcript: Path, room: int) -> Steps:
    """Return a run's steps from its transcript or, if that is gone, from the shorter list in its record."""
    steps = Steps(room)
    contacts = [*record.hosts.reached, *record.hosts.denied] if record.hosts else []
    hosts = deque(sorted((_host_step(each) for each in contacts if each.first is not None), key=lambda s: s.at or 0))

    def add(step: Step) -> None:
        while hosts and step.at is not None and (hosts[0].at or 0) < step.at:
            steps.add(hosts.popleft())
        steps.add(step)

    try:
        file = transcript.open("rb")
    except OSError:
        steps.is_transcript_missing = True
        for call in record.tool_calls:
            add(_call_step(call, call.at))
    else:
        with file:
            for step in _read(file, Transcript(record.agent), steps):
                add(step)
    for host in hosts:
        steps.add(host)
    return steps


def _read(file: IO[bytes], transcript: Transcript, steps: Steps) -> Iterator[Step]:
    """Yield the transcript's steps, and give those that are already in `steps` their results."""
    work = 0
    for raw in _lines(file):
        line = transcript.read(raw) if raw.count(b"{") <= _MAX_EVENT_OBJECTS else None
        if (work := work + 1 + raw.count(b"},{")) > _MAX_EVENTS_AND_BLOCKS:
            steps.is_read_to_end = False
            return
        if not line:
            steps.unread_events += 1
            continue
        for event in line.events:
            match event:
                case events.Said(words) if words.strip():
                    yield Step("words", line.at, "", text.start_of(words.strip(), _WORDS_BYTES))
                case events.Called() if not ((known := steps.call(event.id)) and known.result == "denied"):
                    yield _call_step(tool_call(event), line.at, _short_id(event.id))
                case events.Returned() if call := steps.call(event.id):
                    call.output = text.start_of(event.output.strip("\n"), _OUTPUT_BYTES)
                    if call.result != "denied":
                        call.result = "error" if event.is_error else "ok"
                case events.Denied() if call := steps.call(event.id):
                    call.result = "denied"
                case events.Denied():
                    call = _call_step(tool_call(event), line.at, _short_id(event.id))
                    call.result, call.output = "denied", text.start_of(event.reason, _OUTPUT_BYTES)
                    yield call


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield each line, or nothing but a newline in place of one that is too long."""
    while line := file.readline(_MAX_EVENT_BYTES):
        is_whole = len(line) < _MAX_EVENT_BYTES
        while line and not line.endswith(b"\n") and not is_whole:
            line = file.readline(_MAX_EVENT_BYTES)
        yield line if is_whole else b"\n"


def _call_step(call: ToolCall, at: float | None, call_id: str | None = None) -> Step:
    return Step("call", at, call.name, Excerpt(call.input), call.result, call_id=call_id)


def _host_step(contact: Contact) -> Step:
    is_allowed = contact.verdict == ALLOWED
    return Step("host", contact.first, "Host", Excerpt(contact.name), "ok" if is_allowed else "denied")


def _short_id(call_id: str | None) -> str | None:
    return call_id and call_id[:100]

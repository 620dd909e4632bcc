"""Lists what a run did, in order: the agent's words, its tool calls with their output, and the hosts that it tried."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated, Literal

from pydantic import Field

from agentvm.guest.gateway import ALLOWED
from agentvm.work.page import text
from agentvm.work.page.text import Excerpt
from agentvm.work.runs.events import Block, Event, Maybe
from agentvm.work.runs.record import Contact, Record, ToolCall

# These bound the memory that one event takes to parse, and the time that a transcript takes.
_MAX_EVENT_BYTES = 1 << 20
_MAX_EVENT_OBJECTS = 20_000
_MAX_EVENTS_AND_BLOCKS = 200_000

_WORDS_BYTES, _OUTPUT_BYTES, _MARKUP_BYTES = 1500, 700, 260


class _TimedEvent(Event):
    agentvm_time: Maybe[Annotated[float, Field(ge=0, lt=2**32)]] = None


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
            for step in _read(file, steps):
                add(step)
    for host in hosts:
        steps.add(host)
    return steps


def _read(file: IO[bytes], steps: Steps) -> Iterator[Step]:
    """Yield the transcript's steps, and give those that are already in `steps` their results."""
    work = 0
    for line in _lines(file):
        event = _parse(line)
        if (work := work + 1 + (len(event.blocks) if event else line.count(b"{"))) > _MAX_EVENTS_AND_BLOCKS:
            steps.is_read_to_end = False
            return
        if not event:
            steps.unread_events += 1
            continue
        for block in event.blocks:
            if block.type == "text" and event.type == "assistant" and (words := (block.text or "").strip()):
                yield Step("words", event.agentvm_time, "", text.start_of(words, _WORDS_BYTES))
            elif block.type == "tool_use":
                yield _call_step(block.tool_call(), event.agentvm_time, _short_id(block.id))
            elif block.type == "tool_result" and (call := steps.call(block.tool_use_id)):
                call.result, call.output = "error" if block.is_error else "ok", _output(block)
        for denial in event.permission_denials or []:
            if call := steps.call(denial.tool_use_id):
                call.result = "denied"


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield each line, or nothing but a newline in place of one that is too long."""
    while line := file.readline(_MAX_EVENT_BYTES):
        is_whole = len(line) < _MAX_EVENT_BYTES
        while line and not line.endswith(b"\n") and not is_whole:
            line = file.readline(_MAX_EVENT_BYTES)
        yield line if is_whole else b"\n"


def _parse(line: bytes) -> _TimedEvent | None:
    if line.count(b"{") > _MAX_EVENT_OBJECTS:
        return None
    try:
        return _TimedEvent.model_validate_json(line)
    except ValueError:
        pass
    try:
        # Pydantic's parser refuses half of a surrogate pair, with which a call could otherwise hide from this list.
        return _TimedEvent.model_validate_json(
            json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
        )
    except (ValueError, RecursionError):
        return None


def _output(result: Block) -> Excerpt:
    parts = result.content if isinstance(result.content, list) else [{"text": result.content}]
    whole = "\n".join(part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str))
    return text.start_of(whole.strip("\n"), _OUTPUT_BYTES)


def _call_step(call: ToolCall, at: float | None, call_id: str | None = None) -> Step:
    return Step("call", at, call.name, Excerpt(call.input), call.result, call_id=call_id)


def _host_step(contact: Contact) -> Step:
    is_allowed = contact.verdict == ALLOWED
    return Step("host", contact.first, "Host", Excerpt(contact.name), "ok" if is_allowed else "denied")


def _short_id(call_id: str | None) -> str | None:
    return call_id and call_id[:100]

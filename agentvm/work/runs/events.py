"""Reads a run's transcript: the agent's own lines, and those that the guest's job runner adds.

It comes from the guest, so any line may be malformed or hostile.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from agentvm.agents import AGENTS, events
from agentvm.agents.events import Event, Maybe
from agentvm.text import one_line, parse_json, printable
from agentvm.work.runs.record import ToolCall

_MAX_TEXT = 20_000
# A line can hold a surrogate as an escape, in UTF-8, or in UTF-16 or UTF-32, where every object has a null byte.
_SIGNS_OF_SURROGATES = (b"\\ud", b"\\uD", b"\xed", b"\0")

CommitId = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Prepared(BaseModel):
    """The checkout just before the agent starts, as cloud-init/code/workspace.sh describes it."""

    commit: Maybe[CommitId] = None
    tips: Maybe[Annotated[list[CommitId], Field(max_length=1000)]] = None
    time: Maybe[Annotated[str, Field(pattern=r"^[0-9]{1,10}\.[0-9]{1,9}$")]] = None


class _Denial(BaseModel):
    """An entry of the guard's audit log, which the runner copies because some agents report no denied call."""

    tool_use_id: Maybe[str] = None
    tool: Maybe[str] = None
    input: Maybe[dict[str, Any]] = None
    reason: Maybe[str] = None


@dataclass(frozen=True)
class Line:
    at: float | None = None  # Seconds since the run began.
    events: list[Event] = field(default_factory=list)
    prepared: Prepared | None = None


class Transcript:
    """Takes one run's lines, in order."""

    def __init__(self, agent: str) -> None:
        self._reader = AGENTS[agent].reader()
        self._shown_denials: set[str | None] = set()
        self._uses: Counter[str | None] = Counter()

    def read(self, line: bytes) -> Line | None:
        """Return what the line says, or None if it cannot be parsed."""
        try:
            fields = _parse(line)
            return self._read(fields) if isinstance(fields, dict) else None
        except RecursionError:
            return None

    def progress(self, line: bytes) -> Iterator[str]:
        """Yield the line's events for someone who watches. They are indented, so cannot imitate agentvm's output."""
        for event in (self.read(line) or Line()).events:
            match event:
                case events.Said(text):
                    yield from (f"  | {each}" for each in readable(text).splitlines())
                case events.Called():
                    call = tool_call(event)
                    yield f"  > {call.name}: {call.input}"
                case events.Returned(is_error=True):
                    yield f"  ! {one_line(event.output or 'it failed', 200)}"
                case events.Denied() if event.id not in self._shown_denials:
                    self._shown_denials.add(event.id)
                    call = tool_call(event)
                    yield f"  ! denied {call.name}: {call.input}"
                case events.Retrying(cause, notice=None):
                    yield f"  ! the API failed ({one_line(cause or 'no reason given', 60)}); trying again"
                case events.Retrying(notice=str(notice)) if notice:
                    yield f"  ! {one_line(notice, 200)}"

    def _read(self, fields: dict[str, Any]) -> Line:
        time = fields.get("agentvm_time")
        at = float(time) if isinstance(time, int | float) and 0 <= time <= 10**9 else None
        if fields.get("type") == "prepared":
            return Line(at, prepared=Prepared.model_validate(fields))
        if fields.get("type") == "agentvm_denied":
            denial = _Denial.model_validate(fields)
            subject = events.subject_of(denial.input or {})
            denied = events.Denied(denial.tool_use_id, denial.tool or "?", subject, denial.reason or "")
            return Line(at, [self._with_unique_id(denied)])
        return Line(at, list(map(self._with_unique_id, self._reader.read(fields))))

    def _with_unique_id(self, event: Event) -> Event:
        """A model's server chooses the ids of calls, and may repeat one. It then stands for the latest such call."""
        if not isinstance(event, events.Called | events.Returned | events.Denied):
            return event
        if isinstance(event, events.Called):
            self._uses[event.id] += 1
        uses = self._uses[event.id]
        return replace(event, id=f"{uses} {event.id}") if uses > 1 else event


def _parse(line: bytes) -> Any:
    value = parse_json(line)
    if not any(sign in line for sign in _SIGNS_OF_SURROGATES):
        return value
    # Half of a surrogate pair is no valid text, and a call that had one could otherwise hide from the record.
    return parse_json(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def tool_call(event: events.Called | events.Denied, at: float | None = None) -> ToolCall:
    return ToolCall(name=one_line(event.tool, 60), input=one_line(event.subject, 300), at=at)


def readable(text: str) -> str:
    """Return an agent's words, safe to print."""
    return printable(text)[:_MAX_TEXT].strip()


def to_ascii_json(line: bytes) -> bytes:
    """Re-encode a transcript line as ASCII JSON, so that it is safe for `cat` and valid for `jq`."""
    try:
        text = json.dumps(json.loads(line), allow_nan=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        text = json.dumps({"type": "output", "text": line.decode(errors="replace").rstrip("\n")})
    return text.replace("\x7f", "\\u007f").encode() + b"\n"

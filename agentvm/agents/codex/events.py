"""Reads the output of `codex exec --json`, which has tokens, but no cost and no count of the model's replies."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from agentvm.agents import events
from agentvm.agents.events import Count, Event, Maybe, SessionId

# Codex gives a failure only as a sentence, and words some statuses in its own way.
_STATUS = re.compile(r"(?:unexpected status|last status:) ([1-5][0-9]{2})\b")
_REWORDED = {"experiencing high demand": 500, "at capacity": 503, "Quota exceeded": 429, "usage limit": 429}
_UNREACHED = ("stream disconnected", "Connection failed", "error sending request", "timed out")
_LONGEST_UNQUOTED = 20_000  # shlex takes quadratic time on a long word, and only a command's start is ever shown.


class _Error(BaseModel):
    message: Maybe[str] = None


class _Change(BaseModel):
    path: Maybe[str] = None


class _Item(BaseModel):
    id: Maybe[str] = None
    type: Maybe[str] = None
    status: Maybe[str] = None
    text: Maybe[str] = None
    command: Maybe[str] = None
    aggregated_output: Maybe[str] = None
    changes: Maybe[list[_Change]] = None
    server: Maybe[str] = None
    tool: Maybe[str] = None
    arguments: Maybe[dict[str, Any]] = None
    prompt: Maybe[str] = None
    error: Maybe[_Error] = None

    def as_call(self) -> events.Called | None:
        """Return the call, with the name that its tool has in the audit log, or None if this is not a call."""
        match self.type:
            case "command_execution":
                return events.Called(self.id, "Bash", _script(self.command or ""))
            case "file_change":
                return events.Called(self.id, "apply_patch", ", ".join(c.path or "?" for c in self.changes or []))
            case "mcp_tool_call":
                return events.Called(
                    self.id, f"mcp__{self.server}__{self.tool}", events.subject_of(self.arguments or {})
                )
            case "collab_tool_call":
                return events.Called(self.id, self.tool or "?", self.prompt or "")
        return None


class _Usage(BaseModel):
    input_tokens: Maybe[Count] = None  # These include the cached ones.
    output_tokens: Maybe[Count] = None


class _Line(BaseModel):
    type: Maybe[str] = None
    thread_id: Maybe[SessionId] = None
    item: Maybe[_Item] = None
    usage: Maybe[_Usage] = None
    message: Maybe[str] = None
    error: Maybe[_Error] = None


class CodexReader:
    def __init__(self) -> None:
        self._answer = ""
        self._running: set[str | None] = set()

    def read(self, line: Mapping[str, Any]) -> Iterator[Event]:
        parsed = _Line.model_validate(line)
        match parsed.type:
            case "thread.started":
                yield events.Started(parsed.thread_id)
            case "item.started" | "item.completed" if parsed.item:
                yield from self._item(parsed.item, is_over=parsed.type == "item.completed")
            case "error" if parsed.message and parsed.message.startswith("Reconnecting"):
                yield events.Retrying(parsed.message, _failure(parsed.message).ending == "usage-limit")
            case "turn.completed":
                if (usage := parsed.usage) and usage.input_tokens is not None and usage.output_tokens is not None:
                    yield events.Spent(session_tokens=usage.input_tokens + usage.output_tokens)
                yield events.Ended("finished", self._answer)
            case "turn.failed":
                yield _failure((parsed.error and parsed.error.message) or "")

    def _item(self, item: _Item, *, is_over: bool) -> Iterator[Event]:
        if item.type == "agent_message" and is_over:
            self._answer = item.text or ""
            yield events.Said(self._answer)
        elif call := item.as_call():
            if item.id not in self._running:
                self._running.add(item.id)
                yield call
            if is_over:
                self._running.remove(item.id)
                output = item.aggregated_output or (item.error and item.error.message) or ""
                yield events.Returned(item.id, item.status != "completed", output)


def _script(command: str) -> str:
    """Return what the model asked for, without the `bash -lc` that Codex puts around it."""
    if len(command) > _LONGEST_UNQUOTED:
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else command


def _failure(text: str) -> events.Ended:
    if text.startswith("{"):  # Only for this status does it give the API's answer as it is.
        return events.api_failure(text, 400)
    if found := _STATUS.search(text):
        return events.api_failure(text, int(found[1]))
    status = next((status for words, status in _REWORDED.items() if words in text), None)
    if status or any(words in text for words in _UNREACHED):
        return events.api_failure(text, status)
    return events.Ended("failed", text)

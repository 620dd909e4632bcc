"""Reads Claude Code's stream-json output."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Field

from agentvm.agents import events
from agentvm.agents.events import Count, Dollars, Event, Maybe, SessionId

_WAITING = "the subscription's limit is reached; waiting for its next window"
_LIMITS: dict[str | None, events.Ending] = {"max_turns": "turn-limit", "budget_exhausted": "cost-limit"}


class _Block(BaseModel):
    """One content block of a message: text, a tool call or a tool's result."""

    type: Maybe[str] = None
    text: Maybe[str] = None
    id: Maybe[str] = None
    name: Maybe[str] = None
    input: Maybe[dict[str, Any]] = None
    tool_use_id: Maybe[str] = None
    is_error: Maybe[bool] = None
    content: Any = None

    @property
    def output(self) -> str:
        parts = self.content if isinstance(self.content, list) else [{"text": self.content}]
        return "\n".join(part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str))


class _Message(BaseModel):
    content: Maybe[list[_Block]] = None


class _Denial(BaseModel):
    tool_use_id: Maybe[str] = None
    tool_name: Maybe[str] = None
    tool_input: Maybe[dict[str, Any]] = None


class _Line(BaseModel):
    type: Maybe[str] = None
    subtype: Maybe[str] = None
    session_id: Maybe[SessionId] = None
    message: Maybe[_Message] = None
    error: Maybe[str] = None
    usage_limit: Maybe[dict[str, Any]] = None  # Set while it waits for a subscription's window.
    rate_limit_info: Maybe[dict[str, Any]] = None
    permission_mode: Maybe[str] = Field(None, alias="permissionMode")
    # These fields belong to the final `result`:
    is_error: Maybe[bool] = None
    terminal_reason: Maybe[str] = None
    result: Maybe[str] = None
    errors: Maybe[list[str]] = None
    api_error_status: Maybe[int] = None
    num_turns: Maybe[Count] = None
    total_cost_usd: Maybe[Dollars] = None
    permission_denials: Maybe[list[_Denial]] = None


class ClaudeReader:
    def __init__(self) -> None:
        self._error: str | None = None  # The kind of the last reply's API error.

    def read(self, line: Mapping[str, Any]) -> Iterator[Event]:
        parsed = _Line.model_validate(line)
        if parsed.subtype == "init":
            warning = "A setting in the guest kept Claude Code from skipping permissions."
            yield events.Started(parsed.session_id, "" if parsed.permission_mode == "bypassPermissions" else warning)
        elif parsed.type == "rate_limit_event" and (parsed.rate_limit_info or {}).get("status") == "rejected":
            yield events.Retrying("rate_limit", is_usage_limit=True, notice=_WAITING)
        elif parsed.subtype == "api_retry":
            notice = "" if parsed.usage_limit else None
            yield events.Retrying(parsed.error or "", is_usage_limit=parsed.error == "rate_limit", notice=notice)
        elif parsed.type == "assistant":
            self._error = parsed.error
        elif parsed.type == "result":
            yield from self._result(parsed)
        for block in (parsed.message and parsed.message.content) or []:
            if block.type == "text" and parsed.type == "assistant":
                yield events.Said(block.text or "")
            elif block.type == "tool_use":
                yield events.Called(block.id, block.name or "?", events.subject_of(block.input or {}))
            elif block.type == "tool_result":
                yield events.Returned(block.tool_use_id, bool(block.is_error), block.output)

    def _result(self, line: _Line) -> Iterator[Event]:
        for denial in line.permission_denials or []:
            yield events.Denied(denial.tool_use_id, denial.tool_name or "?", events.subject_of(denial.tool_input or {}))
        yield events.Spent(turns=line.num_turns, session_cost_usd=line.total_cost_usd)
        text = line.result or "; ".join(line.errors or [])
        if line.is_error is False:
            yield events.Ended("finished", text)
        elif line.terminal_reason == "api_error":
            # With no credential at all, it sends no request, and so has no status.
            status = line.api_error_status or (401 if self._error == "authentication_failed" else None)
            yield events.api_failure(text, status, is_out_of_quota=self._error == "billing_error")
        else:
            yield events.Ended(_LIMITS.get(line.terminal_reason, "failed"), text)

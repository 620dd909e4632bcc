"""Reads the output of `opencode run --format json`, in which the `agentvm_` lines come from our plugin's run.js."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field

from agentvm.agents import events
from agentvm.agents.events import Count, Dollars, Event, Maybe, SessionId

_CUT_SHORT = "The model's answer was cut short by its limit on tokens."


class _Cache(BaseModel):
    read: Count = 0
    write: Count = 0


class _Tokens(BaseModel):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: _Cache = _Cache()

    @property
    def total(self) -> int:
        return self.input + self.output + self.reasoning + self.cache.read + self.cache.write


class _CallState(BaseModel):
    status: Maybe[str] = None
    input: Maybe[dict[str, Any]] = None
    output: Maybe[str] = None
    error: Maybe[str] = None
    metadata: Maybe[dict[str, Any]] = None


class _Part(BaseModel):
    """A text, a tool call or the end of a step."""

    text: Maybe[str] = None
    synthetic: Maybe[bool] = None  # Set for a text that OpenCode wrote, and not the model.
    tool: Maybe[str] = None
    call: Maybe[str] = Field(None, alias="callID")
    state: Maybe[_CallState] = None
    reason: Maybe[str] = None
    tokens: Maybe[_Tokens] = None
    cost: Maybe[Dollars] = None


class _ErrorData(BaseModel):
    message: Maybe[str] = None
    status: Maybe[int] = Field(None, alias="statusCode")
    body: Maybe[str] = Field(None, alias="responseBody")


class _Error(BaseModel):
    name: Maybe[str] = None
    data: Maybe[_ErrorData] = None


class _Line(BaseModel):
    type: Maybe[str] = None
    session: Maybe[SessionId] = Field(None, alias="sessionID")
    part: Maybe[_Part] = None
    error: Maybe[_Error] = None
    limit: Maybe[Literal["turn-limit", "cost-limit"]] = None
    message: Maybe[str] = None


class OpenCodeReader:
    def __init__(self) -> None:
        self._open_calls: set[str | None] = set()
        self._answer = ""
        self._last_reason: str | None = None  # Why the main agent's last step ended.
        self._failure: events.Ended | None = None
        self._has_reached_limit = False

    def read(self, line: Mapping[str, Any]) -> Iterator[Event]:
        parsed = _Line.model_validate(line)
        part = parsed.part or _Part.model_validate({})
        match parsed.type:
            case "agentvm_start":
                yield events.Started(parsed.session)
            case "step_start":
                self._answer, self._last_reason = "", None
            case "text" if part.text and not part.synthetic:
                self._answer = part.text
                yield events.Said(part.text)
            case "agentvm_call" | "tool_use":
                yield from self._call(part, has_ended=parsed.type == "tool_use")
            case "step_finish":  # It goes on after some errors, as when it compacts a conversation that is too long.
                self._last_reason, self._failure = part.reason, None
            case "agentvm_step":
                yield events.Spent(turns=1, tokens=(part.tokens and part.tokens.total) or None, cost_usd=part.cost)
            case "agentvm_retry":
                failure = _ending_of(parsed.error)
                yield events.Retrying(failure.text, is_usage_limit=failure.ending == "usage-limit")
            case "agentvm_limit" if parsed.limit:
                self._has_reached_limit = True
                yield events.Ended(parsed.limit, parsed.message or "")
            case "error" if not (self._has_reached_limit or self._failure):  # A second error only repeats the first.
                self._failure = _ending_of(parsed.error)
                yield self._failure
            case "agentvm_end" if self._last_reason and not (self._has_reached_limit or self._failure):
                yield self._last_step()

    def _call(self, part: _Part, *, has_ended: bool) -> Iterator[Event]:
        state = part.state or _CallState()
        if part.call not in self._open_calls:
            arguments = state.input or {}
            patch = arguments.get("patchText")
            yield events.Called(
                part.call, part.tool or "?", events.subject_of({"command": patch} if patch else arguments)
            )
        self._open_calls.add(part.call)
        if has_ended:
            self._open_calls.remove(part.call)
            is_error = state.status == "error" or (state.metadata or {}).get("exit", 0) != 0
            yield events.Returned(part.call, is_error, state.error or state.output or "")

    def _last_step(self) -> events.Ended:
        if self._last_reason == "length":
            return events.Ended("failed", f"{_CUT_SHORT} {self._answer}".strip())
        return events.Ended("failed" if self._last_reason in ("tool-calls", "error") else "finished", self._answer)


def _ending_of(error: _Error | None) -> events.Ended:
    name, data = (error and error.name) or "", (error and error.data) or _ErrorData.model_validate({})
    text = data.message or name
    if name == "ProviderAuthError":  # With no key, it sends no request, and so has no status.
        return events.api_failure(text, 401)
    if name == "APIError":
        return events.api_failure(text, data.status, is_out_of_quota="insufficient_quota" in (data.body or ""))
    return events.Ended("failed", text)

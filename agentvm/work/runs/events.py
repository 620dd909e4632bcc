"""Parses Claude Code's stream-json output. It comes from the guest, so any line may be malformed or hostile."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from agentvm.text import escaped, printable
from agentvm.work.runs.record import ToolCall

T = TypeVar("T")

_MAX_TOOL_CALLS = 5000
_MAX_TEXT = 20_000
_MAIN_INPUT_KEYS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "description")


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


Maybe = Annotated[T | None, WrapValidator(_none_if_invalid)]  # An invalid field becomes None, and the rest still parse.
CommitId = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Block(BaseModel):
    """One content block of a message: text, a tool call or a tool's result."""

    type: Maybe[str] = None
    text: Maybe[str] = None
    id: Maybe[str] = None
    name: Maybe[str] = None
    input: Maybe[dict[str, Any]] = None
    tool_use_id: Maybe[str] = None
    is_error: Maybe[bool] = None
    content: Any = None

    def tool_call(self) -> ToolCall:
        inputs = self.input or {}
        main_input = next((inputs[key] for key in _MAIN_INPUT_KEYS if isinstance(inputs.get(key), str)), None)
        return ToolCall(name=one_line(self.name or "?", 60), input=one_line(main_input or json.dumps(inputs), 300))


class Message(BaseModel):
    content: Maybe[list[Block]] = None


class Event(BaseModel):
    type: Maybe[str] = None
    subtype: Maybe[str] = None
    message: Maybe[Message] = None
    error: Maybe[str] = None
    usage_limit: Maybe[dict[str, Any]] = None  # Set while Claude Code waits for a subscription's window.
    rate_limit_info: Maybe[dict[str, Any]] = None
    agentvm_time: Maybe[Annotated[float, Field(ge=0, le=10**9)]] = None  # The runner adds the seconds since the start.
    permission_mode: Maybe[str] = Field(None, alias="permissionMode")
    # The `prepared` event, from cloud-init/code/workspace.sh, describes the checkout before the agent starts:
    commit: Maybe[CommitId] = None
    tips: Maybe[Annotated[list[CommitId], Field(max_length=1000)]] = None
    time: Maybe[Annotated[str, Field(pattern=r"^[0-9]{1,10}\.[0-9]{1,9}$")]] = None
    # These fields belong to the final `result` event:
    is_error: Maybe[bool] = None
    terminal_reason: Maybe[str] = None
    result: Maybe[str] = None
    errors: Maybe[list[str]] = None
    api_error_status: Maybe[int] = None
    num_turns: Maybe[Annotated[int, Field(ge=0, le=10**9)]] = None
    total_cost_usd: Maybe[Annotated[float, Field(ge=0, le=10**9)]] = None
    permission_denials: Maybe[list[Block]] = None

    @classmethod
    def parse(cls, line: bytes) -> "Event":
        try:
            return cls.model_validate_json(line)
        except ValidationError:
            return cls()

    @property
    def blocks(self) -> list[Block]:
        return (self.message and self.message.content) or []

    @property
    def text(self) -> str:
        """Return the answer or the error messages of a `result` event, safe to print."""
        return printable(self.result or "; ".join(self.errors or []))[:_MAX_TEXT].strip()

    def lines(self) -> Iterator[str]:
        """Yield the event as progress lines. They are indented, so the guest cannot imitate agentvm's output."""
        if self.type == "rate_limit_event" and (self.rate_limit_info or {}).get("status") == "rejected":
            yield "  ! the subscription's limit is reached; waiting for its next window"
        elif self.subtype == "api_retry" and not self.usage_limit:
            yield f"  ! the API failed ({one_line(self.error or 'no reason given', 60)}); trying again"
        for block in self.blocks:
            if block.type == "text" and self.type == "assistant":
                yield from (f"  | {line}" for line in printable(block.text or "")[:_MAX_TEXT].strip().splitlines())
            elif block.type == "tool_use":
                call = block.tool_call()
                yield f"  > {call.name}: {call.input}"
            elif block.is_error:
                yield f"  ! {one_line(block.content if isinstance(block.content, str) else 'it failed', 200)}"


@dataclass
class RunSummary:
    has_session: bool = False
    prepared: Event | None = None
    mode: str | None = None
    error: str | None = None  # The kind of the last API error.
    retry: Event | None = None  # The last failed request, unless a later one has succeeded.
    result: Event | None = None
    call_count: int = 0
    denials: int = 0
    calls: dict[str | None, ToolCall] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        if event.subtype == "init":
            self.has_session, self.mode = True, event.permission_mode
        elif event.type == "prepared":
            self.prepared = self.prepared or event
        elif event.type == "assistant":
            self.error, self.retry = event.error, None
        elif event.subtype == "api_retry":
            self.retry = event
        elif event.type == "result":
            self.result = event
        for block in event.blocks:
            if block.type == "tool_use":
                self.call_count += 1
                if len(self.calls) < _MAX_TOOL_CALLS:
                    self.calls.setdefault(block.id, block.tool_call()).at = event.agentvm_time
            elif block.type == "tool_result" and (call := self.calls.get(block.tool_use_id)):
                call.result = "error" if block.is_error else "ok"
        for denial in event.permission_denials or []:
            self.denials += 1
            if call := self.calls.get(denial.tool_use_id):
                call.result = "denied"


def one_line(text: str, longest: int) -> str:
    """Return the text on one line, truncated and with control characters escaped."""
    return escaped(text[: longest + 1].encode(errors="replace"), longest)


def to_ascii_json(line: bytes) -> bytes:
    """Re-encode a transcript line as ASCII JSON, so that it is safe for `cat` and valid for `jq`."""
    try:
        text = json.dumps(json.loads(line), allow_nan=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        text = json.dumps({"type": "output", "text": line.decode(errors="replace").rstrip("\n")})
    return text.replace("\x7f", "\\u007f").encode() + b"\n"

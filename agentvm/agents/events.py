"""What an agent does, in terms that are the same for every agent.

An agent's output comes from a guest, so any line may be malformed or hostile. Its text is not yet safe to print.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, TypeVar

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

T = TypeVar("T")

GATEWAY_REFUSAL = "agentvm's gateway refused"

_SUBJECT_KEYS = ("command", "file_path", "filePath", "notebook_path", "pattern", "url", "query", "description")

Ending = Literal["finished", "turn-limit", "cost-limit", "usage-limit", "api-error", "failed"]


def _none_if_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


Maybe = Annotated[T | None, WrapValidator(_none_if_invalid)]  # An invalid field becomes None, and the rest still parse.
Count = Annotated[int, Field(ge=0, le=10**12)]
Dollars = Annotated[float, Field(ge=0, le=10**9)]
SessionId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]


@dataclass(frozen=True)
class Started:
    session: str | None  # The agent's own name for the conversation, by which it is resumed. It is a `SessionId`.
    warning: str = ""  # A sentence for the run's notes.


@dataclass(frozen=True)
class Said:
    text: str


@dataclass(frozen=True)
class Called:
    id: str | None
    tool: str
    subject: str  # Its command, its file or the like.


@dataclass(frozen=True)
class Returned:
    id: str | None
    is_error: bool
    output: str = ""


@dataclass(frozen=True)
class Denied:
    """A call that the guard or a rule refused. It may or may not have been reported as `Called`."""

    id: str | None
    tool: str
    subject: str
    reason: str = ""


@dataclass(frozen=True)
class Retrying:
    """A request to the model failed, and the agent will try it again."""

    cause: str
    is_usage_limit: bool = False
    notice: str | None = None  # What to tell someone who watches, in place of the usual line. It may be empty.


@dataclass(frozen=True)
class Spent:
    """Adds to the run's totals. What an agent does not report is None."""

    turns: int | None = None
    tokens: int | None = None  # Read and written.
    cost_usd: float | None = None
    session_cost_usd: float | None = None  # From an agent that gives only the cost of the whole conversation so far.
    session_tokens: int | None = None  # Likewise.


@dataclass(frozen=True)
class Ended:
    """How the agent ended. If there are several, the last one counts."""

    ending: Ending
    text: str  # Its answer, or its error.
    status: int | None = None  # The HTTP status of an API error. None if the API was not reached.


Event = Started | Said | Called | Returned | Denied | Retrying | Spent | Ended


class Reader(Protocol):
    def read(self, line: Mapping[str, Any]) -> Iterator[Event]:
        """Yield the events in the next line of one run's output. A line that it does not know yields none."""


def subject_of(arguments: Mapping[str, Any]) -> str:
    """Return the one of a tool call's arguments that says most about it, or else all of them."""
    main = next((arguments[key] for key in _SUBJECT_KEYS if isinstance(arguments.get(key), str)), None)
    return main or json.dumps(arguments)


def api_failure(text: str, status: int | None, *, is_out_of_quota: bool = False) -> Ended:
    """Return the ending of a run whose request to the model failed for good."""
    # An API key's spending limit is reported as a plain HTTP 400, so only the message identifies it.
    is_limit = status == 429 or "usage limit" in text.lower() or f"{GATEWAY_REFUSAL} this (over-budget)" in text
    return Ended("usage-limit" if is_limit or is_out_of_quota else "api-error", text, status)

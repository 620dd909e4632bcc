"""The questions that `init` asks when the node does not show the answer. A flag can answer each of them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentvm.errors import InputError


@dataclass(frozen=True)
class Question:
    flag: str
    prompt: str
    reason: str  # Why the node's configuration does not answer the question.
    choices: Mapping[str, str] = field(default_factory=dict)
    default: Any = None  # Set only if this answer is safe to assume when there is no terminal.
    usage: str = ""  # How to pass the flag, if its name alone does not make that clear.
    check: Callable[[Any], None] = lambda _: None  # Raises InputError for an answer that cannot be right.

    def explanation(self) -> str:
        width = max(map(len, self.choices), default=0)
        rows = [f"  {name:{width}}  {detail}" for name, detail in self.choices.items()]
        return "\n".join([self.reason + (":" if rows else ""), *rows])


class Answers:
    """The answers to `init`'s questions, taken from command-line flags. A subclass can prompt for missing ones."""

    def __init__(self, flags: Mapping[str, Any] | None = None) -> None:
        self._known = dict(flags or {})

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Answers":
        """Return a copy that also has these answers, by flag. What the copy is told later does not reach this one."""
        other = copy.copy(self)
        other._known = {**defaults, **self._known}
        return other

    def flag_value(self, flag: str) -> Any:
        return self._known.get(flag)

    def resolve(self, question: Question, obvious: Any = None) -> Any:
        """Answer from the question's flag, or else with the inferred answer `obvious`, or else by asking the user."""
        if (answer := self.flag_value(question.flag)) is not None:
            try:
                question.check(answer)
            except InputError as error:
                raise InputError(f"{question.flag}: {error.cause}", error.fix) from None
            return answer
        if obvious is not None:
            return obvious
        self._known[question.flag] = answer = self.ask(question)
        return answer

    def ask(self, question: Question) -> Any:
        if question.default is None:
            raise InputError(
                question.explanation(), f"pass {question.usage or question.flag}, or run `init` in a terminal"
            )
        return question.default

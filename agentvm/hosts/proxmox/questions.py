"""What `init` cannot read from a node, and so asks. Each question has a flag that answers it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentvm.errors import InputError


@dataclass(frozen=True)
class Question:
    flag: str
    prompt: str
    reason: str  # Why the node's configuration does not settle it.
    choices: Mapping[str, str] = field(default_factory=dict)
    default: Any = None  # Only an answer that is safe to take when there is nobody to ask.
    usage: str = ""  # What to pass, where the flag's name alone does not say enough.
    check: Callable[[Any], None] = lambda _: None  # Raises InputError for an answer that cannot be right.

    def explanation(self) -> str:
        width = max(map(len, self.choices), default=0)
        rows = [f"  {name:{width}}  {detail}" for name, detail in self.choices.items()]
        return "\n".join([self.reason + (":" if rows else ""), *rows])


class Answers:
    """The answers that flags gave. A subclass can ask the user for the others."""

    def __init__(self, flags: Mapping[str, Any] | None = None) -> None:
        self._known = dict(flags or {})

    def given(self, flag: str) -> Any:
        return self._known.get(flag)

    def settle(self, question: Question, evident: Any = None) -> Any:
        """Return the flag's value, else what is evident from the node, else the user's answer, which is kept."""
        if (answer := self.given(question.flag)) is not None:
            try:
                question.check(answer)
            except InputError as error:
                raise InputError(f"{question.flag}: {error.cause}", error.fix) from None
            return answer
        if evident is not None:
            return evident
        self._known[question.flag] = answer = self.ask(question)
        return answer

    def ask(self, question: Question) -> Any:
        if question.default is None:
            raise InputError(
                question.explanation(), f"pass {question.usage or question.flag}, or run `init` in a terminal"
            )
        return question.default

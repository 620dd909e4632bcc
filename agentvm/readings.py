"""Lets code that looks at a host from several angles ask each question once.

Inside `with readings.shared():` a repeated question gets the first answer, until this thread changes something on the
host or waits for something. Outside such a block, and in any other thread, every question goes to the host. So a block
must not hold slow work, such as a command in a guest, between a check and the change that relies on it.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Answers = dict[Hashable, Any]


@dataclass
class _Block:
    answers: Answers
    is_open: bool = True  # An asyncio task that was made in the block still sees the block after it has ended.


_BLOCK: ContextVar[_Block | None] = ContextVar("readings", default=None)


@contextmanager
def shared(answers: Answers | None = None) -> Iterator[None]:
    """Share answers within the block, or the decorated function. A block inside another one is part of that one.

    Blocks that are given the same `answers` continue each other.
    """
    if _open_block():
        yield
        return
    token = _BLOCK.set(block := _Block({} if answers is None else answers))
    try:
        yield
    finally:
        block.is_open = False
        _BLOCK.reset(token)


def read(question: Hashable, ask: Callable[[], T]) -> T:
    """Return the block's answer to the question, calling `ask` if it has none. A failure is not remembered."""
    if not (block := _open_block()):
        return ask()
    if question not in block.answers:
        block.answers[question] = ask()
    answer: T = copy.deepcopy(block.answers[question])
    return answer


def forget() -> None:
    """Have the next questions go to the host, as it may have changed."""
    if block := _open_block():
        block.answers.clear()


def _open_block() -> _Block | None:
    return block if (block := _BLOCK.get()) and block.is_open else None

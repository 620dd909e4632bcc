"""Merges what several threads produce into one iterator."""

import queue
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

_MAX_WAITING_ITEMS = 100  # A thread then waits for the reader, so a slow terminal does not fill the memory.


@dataclass(frozen=True)
class _Ended:
    name: str
    error: BaseException | None


def fan_in(
    names: Collection[str],
    produce: Callable[[str, Callable[[T], None]], None],
    on_error: Callable[[str, BaseException], None],
) -> Iterator[T]:
    """Call `produce(name, emit)` in a thread for each name, and yield each item that they emit, until all have ended.

    If one raises, `on_error` is called in the reader's thread. The others go on, unless that raises too.
    """
    items: queue.Queue[T | _Ended] = queue.Queue(_MAX_WAITING_ITEMS)

    def work(name: str) -> None:
        try:
            produce(name, items.put)
        except BaseException as error:
            items.put(_Ended(name, error))
        else:
            items.put(_Ended(name, None))

    for name in names:
        threading.Thread(target=work, args=[name], daemon=True).start()
    for _ in names:
        while not isinstance(item := items.get(), _Ended):
            yield item
        if item.error:
            on_error(item.name, item.error)

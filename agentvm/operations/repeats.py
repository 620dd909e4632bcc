"""Keeps a command that works in rounds from printing the same warning in every round."""

import io
import threading
from typing import TextIO


class PerThread(io.StringIO):
    """A stream that passes text on to the one that the calling thread has chosen, or else to `stream`."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream, self._chosen = stream, threading.local()

    def choose(self, stream: TextIO) -> None:
        self._chosen.stream = stream

    def write(self, text: str) -> int:
        return int(getattr(self._chosen, "stream", self._stream).write(text))

    def flush(self) -> None:
        getattr(self._chosen, "stream", self._stream).flush()


class WithoutRepeats(io.StringIO):
    """A stream that passes a message on, unless it came in this round or the one before. A flush ends a message."""

    def __init__(self, stream: TextIO, prefix: str = "") -> None:
        super().__init__()
        self._stream, self._prefix, self._unflushed = stream, prefix, threading.local()
        self._before: set[str] = set()
        self._now: set[str] = set()

    def next_round(self) -> None:
        self._before, self._now = self._now, set()

    def write(self, text: str) -> int:
        self._unflushed.text = getattr(self._unflushed, "text", "") + text
        return len(text)

    def flush(self) -> None:
        message, self._unflushed.text = getattr(self._unflushed, "text", ""), ""
        if message and message not in self._now and message not in self._before:
            print(self._prefix + message, end="", file=self._stream, flush=True)
        self._now.add(message)

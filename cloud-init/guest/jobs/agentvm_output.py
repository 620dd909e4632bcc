"""Writes a job's output to disk in whole lines, with secrets masked and the size limited."""

import contextlib
import errno
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from agentvm_agents import facts
from agentvm_claude import UsageLimit
from agentvm_masking import Mask

SIZE_LIMITS = {"events": 48 << 20, "log": 1 << 20, "tests": 1 << 20}
LONGEST_LINE = 4 << 20  # The workstation refuses longer lines.
LONGEST_READ = 64 << 20

_PATIENCE = 60
_LONGEST_TEXT, _LONGEST_LIST = 20_000, 100


class Output:
    def __init__(self, directory: Path, mask: Mask) -> None:
        self._directory, self._mask = directory, mask
        self._is_closed = False  # After one event fails to fit, no later event is written.
        self.truncated = self.met_full_disk = False
        self.held: dict[str, str] = {}  # The last event that could not be written, of each kind that an outcome needs.
        self.log_name, self.usage_limit = "log", UsageLimit()
        self._began, self._readers = time.monotonic(), list[threading.Thread]()
        self._writing = threading.Lock()

    def read_in_background(self, keep: Callable[[IO[bytes]], None], stream: IO[bytes] | None) -> threading.Thread:
        self._readers.append(threading.Thread(target=keep, args=[stream], daemon=True))
        self._readers[-1].start()
        return self._readers[-1]

    def wait_for_end(self) -> None:
        """Wait for the rest of the output. Call this once the programs that wrote it have ended."""
        while self._readers:
            self._readers.pop().join(_PATIENCE)

    def say(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._log(self._mask.apply(f"agentvm: {line}\n".encode()))

    def keep_events(self, stream: IO[bytes]) -> None:
        for line in self._lines(stream):
            self._keep_event(line)

    def add_events(self, lines: Iterable[bytes]) -> None:
        """Keep events of the runner's own, among the agent's."""
        for line in lines:
            self._keep_event(self._mask.apply(line))

    def _keep_event(self, masked: bytes) -> None:
        whole = self._with_time(masked)
        line = whole if len(whole) <= LONGEST_LINE else _shortened(whole)
        with self._writing:
            self.usage_limit.notice(whole)
            self._is_closed = self._is_closed or not self._append("events", line)
            self.truncated |= self._is_closed or line != whole
            if self._is_closed and (kind := _outcome_kind(line)):
                self.held.pop(kind, None)  # They stay in the order in which they came.
                self.held[kind] = line.decode(errors="replace")

    def keep_log(self, stream: IO[bytes]) -> None:
        for line in self._lines(stream):
            self._log(line)

    def _log(self, line: bytes) -> None:
        """Append to the job's log. At the size limit, empty the log, since the latest lines matter most."""
        if not self._append(name := self.log_name, end := line[-SIZE_LIMITS[name] :]):
            with contextlib.suppress(OSError):
                os.truncate(self._directory / name, 0)
            self._append(name, end)

    def _with_time(self, line: bytes) -> bytes:
        if not line.startswith(b'{"'):
            return line
        return b'{"agentvm_time":%.1f,%s' % (time.monotonic() - self._began, line[1:])

    def _lines(self, stream: IO[bytes]) -> Iterator[bytes]:
        while read := stream.readline(LONGEST_READ):
            line = self._mask.apply(read)
            if len(read) == LONGEST_READ:
                line = line[: len(line) - self._mask.longest]  # The cut may have split a secret, so drop the end.
                while read and not read.endswith(b"\n"):
                    read = stream.readline(LONGEST_LINE)
            yield line if line.endswith(b"\n") else line + b"\n"

    def _append(self, name: str, line: bytes) -> bool:
        """Write the whole line or nothing, and return True if written. Never raise, or the job's output goes unread."""
        try:
            with (self._directory / name).open("ab", buffering=0) as file:
                if (size := file.tell()) + len(line) > SIZE_LIMITS[name]:
                    return False
                if file.write(line) == len(line):
                    return True
                self.met_full_disk = True
                file.truncate(size)
        except OSError as error:
            self.met_full_disk |= error.errno == errno.ENOSPC
        return False


def _shortened(line: bytes) -> bytes:
    """Shorten an event's long strings and lists, so that it fits in LONGEST_LINE and still parses as JSON."""
    with contextlib.suppress(ValueError, RecursionError):
        line = json.dumps(_truncate_values(json.loads(line))).encode()
    return line[: LONGEST_LINE - 1].rstrip(b"\n") + b"\n"


def _truncate_values(value: object) -> object:
    if isinstance(value, dict):
        return {key: _truncate_values(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_truncate_values(each) for each in value[:_LONGEST_LIST]]
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value


def _outcome_kind(line: bytes) -> str | None:
    for kind in ("prepared", *facts("outcome_kinds")):
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            if f'"{kind}"'.encode() in line and kind in map(json.loads(line).get, ("type", "subtype")):
                return kind
    return None

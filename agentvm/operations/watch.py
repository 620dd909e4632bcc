"""The `runs watch` operation, which tends a stack's runs round after round, and tells the user what happens."""

import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import IO

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest.deployment import Deployment
from agentvm.operations import tend
from agentvm.operations.repeats import PerThread, WithoutRepeats
from agentvm.project import StackFiles, shared_settings
from agentvm.text import printable
from agentvm.waiting import eventually
from agentvm.work.notices import desktop, outbox, stuck
from agentvm.work.notices.notice import Notice
from agentvm.work.runs import notify
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.record import Record, Records

INTERVAL = 5.0  # Seconds between rounds.

_LOCK = "watch.lock"


def is_watching(stack: StackFiles) -> bool:
    """Return whether `runs watch` is running for this stack on this computer."""
    if not (path := stack.project.existing("stacks", stack.name, _LOCK)):
        return False
    with path.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def require_used(stack: StackFiles) -> None:
    if not stack.used:
        raise InputError(f"{stack.name} has no guests on this computer, so it has no runs", "run `agentvm up` first")


def watch(
    stack: StackFiles, tell: Callable[[Notice], None], *, until_idle: bool = False, wait: bool = False
) -> list[Record]:
    """Watch until SIGTERM, until the stack is removed or, with `until_idle`, until no run is open.

    Return the runs that were open at some time. If the stack has a watcher, raise, or with `wait` take over after it.
    """
    require_used(stack)
    with (
        _Sigterm() as sigterm,
        _only_watcher(stack, sigterm, wait=wait) as is_lock_in_place,
        redirect_stderr(messages := WithoutRepeats(sys.stderr)),
    ):
        watcher = Watcher(stack, tell)
        progress.say(f"Watching the runs of {stack.name}.")
        with suppress(_Stopped):
            # This is asked first, since a round would make the stack's directories again.
            while is_lock_in_place() and stack.used:
                if watcher.has_work():
                    messages.next_round()
                    watcher.make_round()
                if until_idle and watcher.is_idle:
                    break
                sigterm.sleep(INTERVAL)
            else:
                progress.say(f"{stack.name} has been removed or moved, so there is nothing more to watch.")
        return watcher.watched
    return []  # It was stopped before it had begun.


def watch_all(
    stacks: Sequence[StackFiles], tell: Callable[[str, Notice], None], *, until_idle: bool = False
) -> dict[str, list[Record]]:
    """Do as `watch` for several stacks, and return their runs by stack. A node that is down delays no other."""
    watchers: dict[str, Watcher] = {}
    is_over, failures, terminal = threading.Event(), list[BaseException](), sys.stderr

    def keep_watching(stack: StackFiles, is_lock_in_place: Callable[[], bool]) -> None:
        streams.choose(messages := WithoutRepeats(terminal, f"{stack.name}: "))
        watcher = watchers[stack.name]
        try:
            while is_lock_in_place() and stack.used:
                if watcher.has_work():
                    messages.next_round()
                    watcher.make_round()
                if (until_idle and watcher.is_idle) or is_over.wait(INTERVAL):
                    return
        except BaseException as error:
            failures.append(error)

    with _Sigterm() as sigterm, ExitStack() as locks, redirect_stderr(streams := PerThread(terminal)):
        threads = []
        for stack in stacks:
            is_lock_in_place = locks.enter_context(_only_watcher(stack, sigterm, wait=False))
            watchers[stack.name] = Watcher(stack, partial(tell, stack.name))
            threads.append(threading.Thread(target=keep_watching, args=[stack, is_lock_in_place], daemon=True))
        progress.say(f"Watching the runs of {', '.join(watchers)}.")
        for thread in threads:
            thread.start()
        try:
            with suppress(_Stopped):
                while not failures and any(thread.is_alive() for thread in threads):
                    sigterm.sleep(min(INTERVAL, 0.5))
        finally:
            is_over.set()
        for thread in threads:  # The rounds that have begun are finished, unless there was a Ctrl-C.
            thread.join()
    if failures:
        raise failures[0]
    return {name: watcher.watched for name, watcher in watchers.items()}


class Watcher:
    """Makes the rounds, and remembers what the user has been told."""

    def __init__(self, stack: StackFiles, tell: Callable[[Notice], None]) -> None:
        self._stack, self._tell, self._runs = stack, tell, stack.private("runs")
        self._records, self._outbox = Records(stack), outbox.Outbox(stack)
        self._earlier = {run.id for run in self._records.headings() if run.outcome}
        self._told = {entry.notice for entry in self._outbox.all() if entry.notice.run in self._earlier}
        self._silent: set[str] = set()
        self._files_seen: object = None
        self._retry_at: float | None = None
        self.watched = self._new_records()
        self.is_idle = False

    def has_work(self) -> bool:
        """Return whether a round is needed. This reads no record, and contacts nothing."""
        retry_is_due = self._retry_at is not None and time.monotonic() >= self._retry_at
        return not self.is_idle or retry_is_due or self._files() != self._files_seen

    def make_round(self) -> None:
        """Tend the open runs, and deliver the notices. An error is printed, and the next round tries again."""
        self.is_idle = False
        with _survive("runs are not being collected"), notify.backing_off():
            self._files_seen = self._files()
            # A Deployment keeps what it has read and what the host has told it, so each round has a new one.
            deployment = Deployment(self._stack, self._stack.load())
            if self._records.open():
                with _survive("the runs could not be tended"):
                    self._follow_up(deployment, tend.tend(deployment))
            with _survive("notices could not be sent"):
                notify.Notifier(deployment).notify()
            self._take_stock(deployment)

    def _follow_up(self, deployment: Deployment, result: CollectionResult) -> None:
        for guest in sorted(result.silent.keys() - self._silent):
            progress.say(printable(f"warning: {guest}'s runs cannot be collected for now: {result.silent[guest]}"))
        for guest in sorted(self._silent - result.silent.keys()):
            progress.say(f"{guest}'s runs are no longer held up.")
        self._silent = set(result.silent)
        stuck.note_waiting(deployment, result.reasons)
        with _survive("refused hosts are not being noticed"):
            stuck.note_refused_hosts(deployment, result.started)

    def _take_stock(self, deployment: Deployment) -> None:
        runs, entries = self._records.headings(), self._outbox.all()
        for notice in [entry.notice for entry in entries if entry.notice not in self._told]:
            self._told.add(notice)
            self._tell(notice)
            if notice.kind != "ended" or not deployment.stack.runs.notify:  # That command often shows one itself.
                desktop.show(notice)
        has_unsent = any(entry.to_post for entry in entries) or not all(run.notified for run in runs)
        has_unsent |= any(run.awaits_pull_request for run in runs)
        self._retry_at = time.monotonic() + outbox.FIRST_RETRY if has_unsent else None
        self.watched = self._new_records()
        self.is_idle = all(run.outcome for run in runs)

    def _new_records(self) -> list[Record]:
        return list(self._records.each(lambda run: run.id not in self._earlier))

    def _files(self) -> object:
        """Return a value that changes when the stack file, a record or a run's notices do."""
        shared = self._stack.file.parent.glob(f"*{shared_settings.SUFFIX}")
        return {path: _stamp(path) for path in (self._stack.file, *shared, *self._runs.glob("*/*.json"))}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@contextmanager
def _survive(consequence: str) -> Iterator[None]:
    """Print any error of the block as a warning. Nobody is there to start the watcher again, even after a bug."""
    try:
        yield
    except BrokenPipeError:
        raise  # The program that read the watcher's output has ended.
    except Exception as error:
        cause = str(error) if isinstance(error, AgentvmError) else f"{type(error).__name__}: {error}"
        progress.say(printable(f"warning: {consequence}: {cause}"))


class _Stopped(BaseException):
    """The watcher was told to stop."""


class _Sigterm:
    """Ends its block at SIGTERM, but only in `sleep`, so that a round is finished. A second one ends it at once."""

    def __init__(self) -> None:
        self._has_come = self._is_asleep = False

    def __enter__(self) -> "_Sigterm":
        self._previous = signal.signal(signal.SIGTERM, self._receive)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        signal.signal(signal.SIGTERM, self._previous)
        return kind is _Stopped

    def sleep(self, seconds: float) -> None:
        self._is_asleep = True
        if self._has_come:
            raise _Stopped
        time.sleep(seconds)
        self._is_asleep = False

    def _receive(self, *_: object) -> None:
        if self._has_come or self._is_asleep:
            raise _Stopped
        self._has_come = True


@contextmanager
def _only_watcher(stack: StackFiles, sigterm: _Sigterm, *, wait: bool) -> Iterator[Callable[[], bool]]:
    """Hold the watcher's lock, and yield a function that returns whether the lock's file is still the stack's."""
    with (path := stack.private(_LOCK)).open("ab") as file:
        # `is_watching` holds the lock for a moment, so one refusal proves nothing.
        if not eventually(lambda: _try_lock(file, fcntl.LOCK_EX), timeout=1):
            if not wait:
                raise FailedError(
                    f"{stack.name} already has a watcher",
                    "follow the runs with `agentvm runs attach`; `agentvm runs watch --uninstall` removes a service",
                )
            progress.say(f"Waiting, as {stack.name} already has a watcher.")
            while not _try_lock(file, fcntl.LOCK_EX):
                sigterm.sleep(INTERVAL)
        if not (path.exists() and stack.used):
            raise _Stopped
        yield lambda: (_stamp(path) or [None])[0] == os.fstat(file.fileno()).st_ino


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

"""Choosing the stacks that `--all-stacks` means, and asking them side by side. One that fails holds up no other."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError, InputError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.hosts.proxmox.availability import require_online
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.project import Project, StackFiles, shared_settings
from agentvm.text import printable

T = TypeVar("T")

AT_ONCE = 16  # Each stack may start Pulumi, to decrypt its token, and an SSH client for each guest.
PATIENCE = 20.0  # Seconds for a node to say that it is up.


@dataclass
class Stacks:
    """Some stacks of a project, and for each that a command has given up on, why."""

    deployments: dict[str, Deployment] = field(default_factory=dict)
    skipped: dict[str, AgentvmError] = field(default_factory=dict)

    @classmethod
    def load(cls, chosen: list[StackFiles]) -> "Stacks":
        stacks = cls()
        for files in chosen:
            try:
                stacks.deployments[files.name] = Deployment(files, files.load())
            except AgentvmError as error:
                stacks.skip(files.name, error)
        return stacks

    @property
    def remaining(self) -> dict[str, Deployment]:
        return {name: deployment for name, deployment in self.deployments.items() if name not in self.skipped}

    @property
    def guests(self) -> list[str]:
        return sorted({guest for each in self.deployments.values() for guest in each.stack.guests})

    def skip(self, name: str, error: AgentvmError | OSError) -> None:
        if isinstance(error, OSError):
            error = FailedError(str(error), "check the path, its permissions and the free disk space")
        self.skipped[name] = error
        progress.say(printable(f"warning: {name}: {error}"))

    def ask(self, question: Callable[[Deployment], T], patience: float | None = None) -> dict[str, T]:
        """Return each remaining stack's answer. Skip one that fails, or that takes longer than `patience` seconds."""
        turns = threading.Semaphore(AT_ONCE)
        asked = {name: _Question(partial(question, each), turns, patience) for name, each in self.remaining.items()}
        answers = {}
        for name, each in asked.items():
            try:
                answers[name] = each.answer.result()
            except (AgentvmError, OSError) as error:
                self.skip(name, error)
        return answers

    def skip_those_down(self, *, for_changes: bool, among: Callable[[Deployment], bool] = lambda _: True) -> None:
        def require_up(deployment: Deployment) -> None:
            # A local stack's host is this computer.
            if isinstance(host := deployment.host, ProxmoxHost) and among(deployment):
                require_online(host.api, host.spec.node, for_changes=for_changes)

        self.ask(require_up, PATIENCE)

    def skipped_json(self) -> list[dict[str, object]]:
        return [
            {"stack": name, "cause": error.cause, "fix": error.fix, "exit_status": error.exit_status}
            for name, error in sorted(self.skipped.items())
        ]

    @property
    def worst_error(self) -> type[AgentvmError]:
        """The kind of error with the highest exit status among those of the skipped stacks."""
        worst = max((error.exit_status for error in self.skipped.values()), default=UnreachableError.exit_status)
        return next(each for each in (FailedError, InputError, UnreachableError) if each.exit_status == worst)

    def require_all(self) -> None:
        """Raise if a stack was skipped."""
        if not self.skipped:
            return
        causes = [f"{name}: {error.cause}" for name, error in sorted(self.skipped.items())]
        raise self.worst_error("\n  ".join(["not every stack succeeded:", *causes]), "see each one's fix above")


def in_use(project: Project) -> list[StackFiles]:
    """Return the stacks that have been up on this computer. An example, or a stack that is only written, is not."""
    return _choose(project, lambda files: files.used, "has been up on this computer")


def with_new_members(project: Project, *, only_with_machines: bool = False) -> list[StackFiles]:
    """Return the stacks in use, and those that share their settings, as `init --all-nodes` writes them."""

    def is_wanted(files: StackFiles) -> bool:
        with suppress(InputError):  # A stack in use is still chosen, and then reports what is wrong with its file.
            if shared_settings.named_by(files.file):
                return True
        return has_machines(files) if only_with_machines else files.used

    return _choose(project, is_wanted, "is up, or has `agentvm:shared`")


def has_machines(files: StackFiles) -> bool:
    return files.used and (files.has_made_machines or files.joined)


def _choose(project: Project, is_wanted: Callable[[StackFiles], bool], rule: str) -> list[StackFiles]:
    everything = [StackFiles(project, name) for name in project.stack_names()]
    if not (chosen := list(filter(is_wanted, everything))):
        raise InputError(f"--all-stacks: no stack {rule}", "run `agentvm up --stack NAME` for each that you want")
    if others := [files.name for files in everything if files not in chosen]:
        progress.say(f"Left out, as --all-stacks takes only a stack that {rule}: {', '.join(others)}.")
    return chosen


class _Question(Generic[T]):
    """A call in threads that nothing waits for at exit, since a call to a dead node cannot be cancelled."""

    def __init__(self, call: Callable[[], T], turns: threading.Semaphore, patience: float | None) -> None:
        self.answer: Future[T] = Future()
        threading.Thread(target=self._wait, args=[call, turns, patience], daemon=True).start()

    def _wait(self, call: Callable[[], T], turns: threading.Semaphore, patience: float | None) -> None:
        with turns:
            (thread := threading.Thread(target=self._call, args=[call], daemon=True)).start()
            thread.join(patience)
        with suppress(InvalidStateError):  # It has its answer.
            late = UnreachableError(f"it did not answer in {patience or 0:g} s", "check that its node is on")
            self.answer.set_exception(late)

    def _call(self, call: Callable[[], T]) -> None:
        with suppress(InvalidStateError):  # It is too late.
            try:
                self.answer.set_result(call())
            except BaseException as error:
                self.answer.set_exception(error)

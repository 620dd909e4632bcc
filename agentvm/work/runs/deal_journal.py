"""A journal of where `run --all-stacks` has sent each job. It lasts until every job is known to be queued."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from agentvm import files, formats, progress
from agentvm.project import Project


class Dealt(BaseModel):
    """One agent's run of a job. It is saved before the stack is sent anything."""

    number: int
    agent: str
    agents: int  # How many agents the job has.
    stack: str
    run: str
    is_queued: bool = False  # False means that it is not known.


class _Content(BaseModel):
    version: Literal[1] = 1
    batch: str = Field(default_factory=lambda: secrets.token_hex(4))
    dealt: list[Dealt] = []


class Journal:
    def __init__(self, project: Project, digest: str) -> None:
        self._path, content = project.private("dealing", f"{digest}.json"), _Content()
        with suppress(FileNotFoundError):
            fix = "see `agentvm runs --all-stacks` for what is queued, then delete it"
            content = formats.load(self._path, _Content.model_validate_json, fix)
        self.batch, self.dealt = content.batch, content.dealt

    def save(self) -> None:
        files.write(self._path, _Content(batch=self.batch, dealt=self.dealt).model_dump_json(), 0o600)
        files.sync(self._path.parent)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


@contextmanager
def locked(project: Project, digest: str) -> Iterator[Journal]:
    """Yield the journal of the command with this hash. One command deals at a time, so each sees the other's load."""
    project.private("dealing").mkdir(exist_ok=True)
    lock = FileLock(project.private("dealing", ".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        progress.say("Waiting, as another `run --all-stacks` is dealing its jobs.")
        lock.acquire(timeout=-1)
    try:
        yield Journal(project, digest)
    finally:
        lock.release()

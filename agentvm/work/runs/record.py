"""What the workstation keeps of a run. Every text in it is bounded, and safe to print."""

import secrets
from contextlib import nullcontext
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files, formats, progress
from agentvm.errors import InputError
from agentvm.project import StackFiles
from agentvm.stored_names import StoredName, StoredPath
from agentvm.work.code.summary import Summary


class Outcome(StrEnum):
    DONE = "done"
    NO_CHANGES = "no-changes"
    BLOCKED = "blocked"
    NOT_FETCHED = "not-fetched"
    TIME_LIMIT = "time-limit"
    TURN_LIMIT = "turn-limit"
    COST_LIMIT = "cost-limit"
    USAGE_LIMIT = "usage-limit"
    API_ERROR = "api-error"
    SETUP_FAILED = "setup-failed"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    LOST = "lost"


class Limits(BaseModel):
    seconds: int
    turns: int | None = None
    cost_usd: float | None = None


class Boundary(BaseModel):
    """What held the guest when the run was queued."""

    image: str | None
    policy: str
    checked: datetime
    drift: list[str]
    exceptions: list[str]


class Checkout(BaseModel):
    source: StoredName
    repository: StoredPath  # Where the work is pulled to.
    name: str  # In the guest's ~/work.
    commit: str | None  # What the agent was given, uncommitted changes included.
    prepared: str | None = None  # What the set-up made of that.
    prepared_tips: list[str] = []  # With the commits, the index and the stashes that it left.


class ToolCall(BaseModel):
    name: str
    input: str
    result: Literal["ok", "error", "denied", "none"] = "none"


class Contact(BaseModel):
    name: str
    verdict: str
    count: int
    allow: str | None = None  # The command that would let it through.


class Hosts(BaseModel):
    reached: list[Contact]
    denied: list[Contact]


class Record(BaseModel):
    version: Literal[1] = 1
    id: str
    guest: str
    machine: str | None = None  # The guest's `Machine.identity` at the time.
    prompt: str  # With the values of --env masked.
    checkout: Checkout
    session: str
    resumes: str | None = None
    model: str | None = None
    passed: list[str] = []  # The names of the variables given by --env.
    limits: Limits
    boundary: Boundary
    snapshot: str
    submitted: datetime

    # The rest comes when it is collected.
    outcome: Outcome | None = None
    detail: str = ""
    started: datetime | None = None
    ended: datetime | None = None
    has_session: bool = False
    answer: str = ""
    turns: int | None = None
    cost_usd: float | None = None
    session_cost_usd: float | None = None  # With the runs that it resumes.
    tool_call_count: int = 0
    tool_calls: list[ToolCall] = []
    hosts: Hosts | None = None  # None where no gateway saw them.
    work: list[Summary] = []
    notes: list[str] = []
    notified: bool = False

    @property
    def was_heard(self) -> bool:
        """Whether the agent is known to have acted on the prompt."""
        return bool(self.tool_call_count or self.answer) or self.outcome in (Outcome.DONE, Outcome.NO_CHANGES)


class Records:
    def __init__(self, stack: StackFiles) -> None:
        self._directory = stack.private("runs")

    def new_id(self) -> str:
        while self.directory(candidate := secrets.token_hex(3)).exists():
            pass
        return candidate

    def directory(self, run: str) -> Path:
        return self._directory / run

    def transcript(self, run: str) -> Path:
        return self.directory(run) / "transcript.jsonl"

    def log(self, run: str) -> Path:
        return self.directory(run) / "log.txt"

    def lock(self, guest: str) -> FileLock:
        """Held while a guest's runs are queued or collected, so that each is collected once."""
        self._directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self._directory / f".{guest}.lock")

    def notification_lock(self) -> FileLock:
        """Held while `runs.notify` is called. It is not waited for."""
        return FileLock(self._directory / ".notify", timeout=0)

    def has(self, run: str) -> bool:
        return (self.directory(run) / "record.json").exists()

    def save(self, record: Record) -> None:
        files.write(self.directory(record.id) / "record.json", record.model_dump_json(indent=2) + "\n", 0o600)
        files.sync(self.directory(record.id), self._directory)

    def delete(self, run: str) -> None:
        """Of a run that reached no queue."""
        (self.directory(run) / "record.json").unlink()
        files.remove(self.directory(run))

    def all(self) -> list[Record]:
        """Oldest first. One that is damaged does not hide the others."""
        found = []
        for path in self._directory.glob("*/record.json"):
            try:
                found.append(self.load(path.parent.name))
            except InputError as error:
                progress.say(f"warning: {error.cause}")
            except FileNotFoundError:
                continue  # Another command has just deleted it.
        return sorted(found, key=lambda record: record.submitted)

    def open(self, guest: str | None = None) -> list[Record]:
        """Those that have not been collected."""
        return [record for record in self.all() if not record.outcome and guest in (None, record.guest)]

    def write_off(self, guest: str) -> None:
        with self.lock(guest) if self.open(guest) else nullcontext():
            for record in self.open(guest):
                record.outcome, record.detail = Outcome.LOST, "its guest was deleted before it was collected"
                self.save(record)

    def load(self, run: str) -> Record:
        path = self.directory(run) / "record.json"
        try:
            return Record.model_validate_json(formats.read(path))
        except ValidationError:
            raise InputError(f"{path} is damaged", "delete it") from None

    def find(self, typed: str | None) -> Record:
        """By the start of its id. Nothing, or `last`, is the newest."""
        known = self.all()
        matches = known[-1:] if typed in (None, "last") else [r for r in known if r.id.startswith(str(typed).lower())]
        if not matches or typed == "":
            cause = f"there is no run {str(typed)[:40]!r}" if known else "there has been no run yet"
            raise InputError(cause, "see `agentvm runs`")
        if matches[1:]:
            raise InputError(f"{typed!r} starts several runs' ids", f"write one of {', '.join(r.id for r in matches)}")
        return matches[0]

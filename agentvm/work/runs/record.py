"""The workstation's records of runs. All text in them is limited in length and safe to print."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files, formats, progress
from agentvm.agents import DEFAULT
from agentvm.errors import InputError
from agentvm.project import StackFiles
from agentvm.spec.agent_keys import AgentName
from agentvm.stored_names import StoredName, StoredPath
from agentvm.work.code.push import Revision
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
    """The image and network policy that a guest had when a run was queued."""

    image: str | None
    policy: str
    checked: datetime
    drift: list[str]
    exceptions: list[str]
    outlets: list[str] | None = None  # Where it could send data. None in a record from before these were listed.


class Checkout(BaseModel):
    source: StoredName
    repository: StoredPath  # The local repository that the work is pulled into.
    name: str  # The name of the run's home in the guest, and of the checkout in its ~/work.
    commit: str | None  # The commit that was sent, including any uncommitted changes.
    declared: str | None = None  # The repository's name under `agentvm:repos`, if it has one.
    branch: str | None = None  # The branch that was sent.
    revision: Revision | None = None  # What to send. None if the guest clones the URL itself.
    is_untouched: bool = False  # Whether it holds only the user's own code, as no agent has worked on it yet.
    prepared: str | None = None  # A commit of the checkout's files as the set-up script left them.
    prepared_tips: list[str] = []  # The commits of all branches, the index and stashes after the set-up script.


class Window(BaseModel):
    """The repository's `setup_allow`, which the workstation opens once for a run."""

    names: list[str]
    ends: datetime | None = None  # When the gateway closes it by itself. None until it has been opened.
    is_closed: bool = False


class ToolCall(BaseModel):
    name: str
    input: str
    result: Literal["ok", "error", "denied", "none"] = "none"
    at: float | None = None  # Seconds from the run's start. None in a record from before calls were timed.


class Contact(BaseModel):
    """A host that a run tried to reach, with the gateway's decision and the number of attempts."""

    name: str
    verdict: str
    count: int
    allow: str | None = None  # The `agentvm allow` command that would permit this host.
    first: float | None = None  # Seconds from the run's start to the first attempt, if that was recorded.
    last: float | None = None


class Hosts(BaseModel):
    """The hosts that the gateway let a run reach, and the hosts that it denied."""

    reached: list[Contact]
    denied: list[Contact]


class Tests(BaseModel):
    """What the repository's `test` script made of a run's result, in a checkout that the agent never touched."""

    outcome: Literal["passed", "failed", "setup-failed", "time-limit", "not-run"]
    detail: str = ""
    commit: str | None = None  # The commit that was tested.
    seconds: float | None = None
    changed: list[str] = []  # The tests, and the files that decide what is tested, that the run itself changed.


class Artifact(BaseModel):
    """A file that matched the repository's `artifacts`. It is at this path in the record's directory artifacts/."""

    path: str
    size: int


class Record(BaseModel):
    version: Literal[1] = 1
    id: str
    guest: str
    machine: str | None = None  # The guest's VMID and address (`Machine.identity`) when the run was queued.
    prompt: str  # The values of --env variables are masked in it.
    preface: str = ""  # What the agent is told before the prompt, if it goes on in a new checkout.
    checkout: Checkout
    agent: AgentName = DEFAULT.name  # Format version 1 knew no other.
    session: str  # The same for all the runs of one conversation.
    agent_session: str | None = None  # The agent's name for that, if it has said. It is resumed by this.
    resumes: str | None = None
    origin: str | None = None  # The commit that its conversation began on, if `--from` has since chosen another.
    model: str | None = None
    passed: list[str] = []  # The names of the variables given by --env.
    limits: Limits
    boundary: Boundary
    snapshot: str
    submitted: datetime
    batch: str | None = None  # The same for all the runs that one `run` command queued.
    comparison: str | None = None  # The same for the runs that gave one job to several agents.
    is_held: bool = False  # Whether its guest has yet to be sent the job: it is `clean`, or has been restarted.
    window: Window | None = None
    test: str = ""  # The repository's `test`. Taking that out of the stack file does not spare a queued run.
    wants_pull_request: bool = False
    granted: list[str] = []  # The hosts that `allow --run` opened for it.

    # The remaining fields are filled in when the run is collected.
    outcome: Outcome | None = None
    detail: str = ""
    started: datetime | None = None
    ended: datetime | None = None
    has_session: bool = False
    answer: str = ""
    turns: int | None = None  # This and the next two are None where the agent does not report them.
    tokens: int | None = None
    cost_usd: float | None = None
    session_cost_usd: float | None = None  # The cost of this run and of the runs that it resumes.
    tool_call_count: int = 0
    tool_calls: list[ToolCall] = []
    hosts: Hosts | None = None  # None if no gateway log was available.
    work: list[Summary] = []
    result: str | None = None  # The commit, among those of `work`, that the agent left checked out.
    since: str | None = None  # For a resumed run, the commit that it went on from.
    tests: Tests | None = None  # None if the repository has no `test`, or there was nothing to test.
    artifacts: list[Artifact] = []
    pull_request: str | None = None  # Its URL.
    notes: list[str] = []
    notified: bool = False

    @property
    def succeeded(self) -> bool:
        return self.outcome is Outcome.DONE and (not self.tests or self.tests.outcome == "passed")

    @property
    def has_own_checkout(self) -> bool:
        """Return whether its checkout is made for it from `checkout`, and is not one that already has work in it."""
        checkout = self.checkout
        return checkout.name.endswith(f"-{self.id}") and bool(checkout.revision or checkout.is_untouched)

    @property
    def grant_label(self) -> str:
        """The label under which the gateway holds what `allow --run` gave it."""
        return f"run-{self.id}"

    @property
    def repository_name(self) -> str:
        return self.checkout.declared or self.checkout.name.rpartition("-")[0]

    @property
    def main_work(self) -> Summary | None:
        """Return the part of `work` that is tested, reviewed and merged. Other branches and submodules are not."""
        own = [summary for summary in self.work if not summary.submodule]
        # Uncommitted work arrives as one more commit on top of its branch.
        return max(own, key=lambda summary: (summary.commit == self.result, summary.commit_count), default=None)

    @property
    def agent_acted(self) -> bool:
        """Return whether the agent is known to have acted on the prompt."""
        return bool(self.tool_call_count or self.answer) or self.outcome in (Outcome.DONE, Outcome.NO_CHANGES)


@dataclass(frozen=True, slots=True)
class Heading:
    """The fields of a record that runs are chosen by. A whole record, with its tool calls, is far larger."""

    id: str
    guest: str
    checkout_name: str
    session: str
    resumes: str | None
    batch: str | None
    comparison: str | None
    submitted: datetime
    ended: datetime | None
    outcome: Outcome | None
    is_held: bool
    notified: bool
    awaits_pull_request: bool

    @classmethod
    def of(cls, record: Record) -> "Heading":
        return cls(
            id=record.id,
            guest=record.guest,
            checkout_name=record.checkout.name,
            session=record.session,
            resumes=record.resumes,
            batch=record.batch,
            comparison=record.comparison,
            submitted=record.submitted,
            ended=record.ended,
            outcome=record.outcome,
            is_held=record.is_held,
            notified=record.notified,
            awaits_pull_request=record.wants_pull_request and not record.pull_request,
        )


# One command searches the records many times, so each file's heading is kept, by path, until the file changes.
_headings: dict[str, tuple[tuple[int, ...], Heading]] = {}


class Records:
    def __init__(self, stack: StackFiles) -> None:
        self._directory = stack.private("runs")

    def new_id(self) -> str:
        """Return an id that no stack of the project has, since a run is found by its id alone."""
        while any(self._directory.parent.parent.glob(f"*/runs/{(candidate := secrets.token_hex(3))}")):
            pass
        return candidate

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self._directory.glob("*/record.json"))

    def directory(self, run: str) -> Path:
        return self._directory / run

    def transcript(self, run: str) -> Path:
        return self.directory(run) / "transcript.jsonl"

    def log(self, run: str) -> Path:
        return self.directory(run) / "log.txt"

    def test_log(self, run: str) -> Path:
        return self.directory(run) / "tests.txt"

    def artifacts(self, run: str) -> Path:
        return self.directory(run) / "artifacts"

    def lock(self, guest: str) -> FileLock:
        """Return the lock to hold while queuing or collecting a guest's runs, so that each is collected once."""
        self._directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self._directory / f".{guest}.lock")

    def notification_lock(self) -> FileLock:
        """Return the lock to hold while calling `runs.notify`. Acquiring it fails at once if it is taken."""
        return FileLock(self._directory / ".notify", timeout=0)

    def has(self, run: str) -> bool:
        return (self.directory(run) / "record.json").exists()

    def save(self, record: Record) -> None:
        files.write(self.directory(record.id) / "record.json", record.model_dump_json(indent=2) + "\n", 0o600)
        files.sync(self.directory(record.id), self._directory)

    @contextmanager
    def editing(self, run: str) -> Iterator[Record]:
        """Yield the run's record as it is now, and save it afterwards. No other command changes it meanwhile."""
        with self.lock(self.load(run).guest):
            yield (record := self.load(run))
            self.save(record)

    def delete(self, run: str) -> None:
        """Delete the record of a run that never reached a queue."""
        (self.directory(run) / "record.json").unlink()
        files.remove(self.directory(run))

    def headings(self) -> list[Heading]:
        """Return the headings of all records, oldest first. A damaged record is skipped with a warning."""
        found = []
        for run in os.listdir(self._directory) if self._directory.is_dir() else ():  # noqa: PTH208
            with _skipping_unreadable():
                found.append(self._heading(run))
        return sorted(found, key=lambda heading: heading.submitted)

    def each(self, test: Callable[[Heading], object] = lambda _: True) -> Iterator[Record]:
        """Yield the records whose headings pass the test, oldest first, and read each only when its turn comes."""
        for heading in filter(test, self.headings()):
            with _skipping_unreadable():
                if test(Heading.of(record := self.load(heading.id))):  # Another command may have changed it since.
                    yield record

    def all(self) -> list[Record]:
        return list(self.each())

    def of_session(self, session: str) -> list[Record]:
        """Return the records of one conversation's runs, oldest first."""
        return list(self.each(lambda run: run.session == session))

    def open(self, guest: str | None = None) -> list[Record]:
        """Return the records of the runs that have not been collected, for one guest or for all."""
        return list(self.each(lambda run: not run.outcome and guest in (None, run.guest)))

    def sent(self, guest: str) -> list[Record]:
        """Return the records of the uncollected runs that this guest has been given."""
        return [record for record in self.open(guest) if not record.is_held]

    def mark_lost(self, guest: str, *, is_rebuilt: bool = False) -> None:
        """Mark the uncollected runs of a deleted guest as lost. A rebuilt one still gets those that are held."""
        with self.lock(guest) if self.open(guest) else nullcontext():
            for record in self.sent(guest) if is_rebuilt else self.open(guest):
                record.outcome, record.detail = Outcome.LOST, "its guest was deleted before it was collected"
                record.is_held = False
                self.save(record)

    def load(self, run: str) -> Record:
        path = self.directory(run) / "record.json"
        with suppress(ValidationError):
            return Record.model_validate_json(path.read_bytes())
        return formats.load(path, Record.model_validate_json, "delete it")  # This is slower, and says what is wrong.

    def find(self, typed: str | None) -> Record:
        """Return the run whose id starts with `typed`, or the newest run if `typed` is None or "last"."""
        known = self.headings()
        matches = known[-1:] if typed in (None, "last") else [r for r in known if r.id.startswith(str(typed).lower())]
        if not matches or typed == "":
            cause = f"there is no run {str(typed)[:40]!r}" if known else "there has been no run yet"
            raise InputError(cause, "see `agentvm runs`")
        if matches[1:]:
            raise InputError(f"{typed!r} starts several runs' ids", f"write one of {', '.join(r.id for r in matches)}")
        return self.load(matches[0].id)

    def _heading(self, run: str) -> Heading:
        path = f"{self._directory}/{run}/record.json"  # Making a Path for each would take most of a search's time.
        status = os.stat(path)  # noqa: PTH116
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if not (known := _headings.get(path)) or known[0] != stamp:
            _headings[path] = known = stamp, Heading.of(self.load(run))
        return known[1]


@contextmanager
def _skipping_unreadable() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        progress.say(f"warning: {error.cause}")
    except (FileNotFoundError, NotADirectoryError):
        pass  # It is a lock file, or another command has just deleted the record.

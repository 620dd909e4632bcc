"""The workstation's client for a guest's job queue. The guest's side is cloud-init/guest/jobs/runner.py."""

import errno
import hashlib
import io
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field, PrivateAttr, ValidationError

from agentvm import data, process
from agentvm.errors import FailedError
from agentvm.guest import job_runner, payload
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.spec.work import MAX_RUN_SECONDS
from agentvm.text import tail

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

RUNNER = "/usr/local/libexec/agentvm-jobs"
MAX_TRANSCRIPT_BYTES = 64 << 20
DISK_FULL_FIX = "delete something in the guest, or raise its `disk` and run `agentvm up`"
COMMAND = ["python3", "-I", "-S", RUNNER]
SETUP_STEP = "set-up"

_MAX_LINE_BYTES = 4 << 20
_TIMEOUT = 1500
_ID = re.compile(r"[\w-]{1,64}", re.ASCII)

Timestamp = Annotated[float, Field(ge=0, lt=2**32)]
ExitStatus = Annotated[int, Field(ge=-255, le=255)]


@dataclass(frozen=True)
class JobStep:
    """One command of a job, which the guest's runner starts as a login would."""

    name: str
    command: Sequence[str]
    input: str = ""
    output: Literal["events", "log"] = "log"
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = ()  # The names of the variables that were passed with --env.


@dataclass(frozen=True)
class TestSteps:
    """The commands that test a run's result. See cloud-init/code/result.sh."""

    pack: Sequence[str]
    switch: Sequence[str]
    test: JobStep
    gather: Sequence[str]  # Empty if the repository has no `artifacts`.


@dataclass(frozen=True)
class Job:
    id: str
    home: str
    timeout: int
    agent: JobStep
    prepared: JobStep  # Describes the checkout just before the agent starts.
    result: Sequence[str]  # Prints the commit that the agent left.
    setup: JobStep | None = None
    tests: TestSteps | None = None
    renewal: JobStep | None = None  # Makes dev renew its sign-in. None if the job is not to borrow that.
    lent: Sequence[str] = ()  # Files of dev's, which it gets just before the agent starts.
    keys: Sequence[str] = ()  # The deploy keys that it gets.
    cache: str = ""  # The name of its repository's cache.
    has_window: bool = False  # Whether it waits for the workstation to open and close `setup_allow`.
    is_owners_code: bool = False  # If not, its set-up may fail, and adds nothing to the cache.


class Ending(BaseModel):
    cause: Literal["exited", "time-limit", "stopped", "error"] | None = None
    step: str = ""
    status: ExitStatus | None = None
    setup_status: ExitStatus | None = None  # Of a set-up that was allowed to fail.


class TestState(Ending):
    seconds: Timestamp | None = None


class JobState(Ending):
    state: Literal["queued", "running", "ended", "stopped", "interrupted", "unknown"]
    started: Timestamp | None = None
    ended: Timestamp | None = None
    gate: Literal["open", "close"] | None = None  # What it waits for the workstation to do with `setup_allow`.
    limit_ends: Timestamp | None = None  # When the subscription's limit, which it waits for, ends.
    waited: Timestamp = 0  # Seconds that do not count towards its time limit.
    result: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    tests: TestState | None = None
    truncated: bool = False
    disk_full: bool = False

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def must_be_sent_again(self) -> bool:
        """Return whether the guest lost the job before it began, as it does at a restart."""
        return self.state == "interrupted" and self.started is None


class QueueReport(BaseModel):
    """The states of some jobs, with the time on the guest's clock when it reported them."""

    now: Timestamp
    jobs: dict[str, JobState]
    _received: float = PrivateAttr(default_factory=time.monotonic)

    def ago(self, moment: float) -> float:
        """Return the seconds elapsed since a time on the guest's clock, even if that clock is wrong."""
        return min(max(self.now - moment, 0), time.time() / 2) + time.monotonic() - self._received


class Queue:
    def __init__(self, admin: Transport) -> None:
        self._admin = admin

    def renew(self) -> None:
        """Update the program that runs the guest's jobs, so no old version gets a secret. Running jobs continue."""
        shipped = job_runner.files()
        # runner.py is unpacked last, so that if the new one starts mid-update, the modules it imports are in place.
        program = {name: shipped[name] for name in sorted(shipped) if name.startswith("agentvm_")}
        program[RUNNER.rpartition("/")[2]] = shipped["runner.py"]
        sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in program.items())
        command = ["sudo", *_script_command("renew"), sums, *COMMAND, "report"]
        self._checked_output(transport.capture(self._admin, command, payload.archive(program), timeout=_TIMEOUT))

    def submit(self, jobs: Sequence[Job]) -> None:
        self._call_runner("submit", request=[asdict(job) for job in jobs])

    def once(self, step: JobStep) -> bytes:
        """Run one step immediately, bypassing the queue, and return its output."""
        return self._call_runner("once", request=asdict(step))

    def report(self, ids: Sequence[str]) -> QueueReport:
        report = self._parse_report(self._call_runner("report", *ids))
        if report.jobs.keys() != set(ids):
            raise bad_reply(self._admin)
        return report

    def active(self) -> list[str]:
        """List the queued and running jobs, oldest first, including jobs that other computers sent."""
        return [job for job, state in self._list_jobs("unless-idle").items() if not state.is_over]

    def uncollected(self) -> list[str]:
        """List the jobs that no computer has collected, including active ones.

        A rollback can bring back jobs that were already collected, so callers check each run's local record too.
        """
        return list(self._list_jobs("uncollected"))

    def follow(self, job: str, on_line: Callable[[bytes], None], *, timeout: float = 3 * MAX_RUN_SECONDS) -> bool:
        """Call `on_line` with each of the job's events until it ends. Return False if the output was too long."""
        command, lines = ["sudo", *COMMAND, "follow", job], _LineSink(on_line)
        try:
            self._checked_output(self._admin.bounded(command, b"", lines, limit=MAX_TRANSCRIPT_BYTES, timeout=timeout))
        except process.TooMuchOutputError:
            return False
        lines.write(b"\n")
        return True

    def log(self, job: str) -> bytes:
        return self._call_runner("log", job)

    def test_log(self, job: str) -> bytes:
        return self._call_runner("log", job, "tests")

    def proceed(self, job: str, gate: str) -> None:
        self._call_runner("proceed", job, gate)

    def homes(self, action: Literal["create", "adopt", "remove"], name: str) -> None:
        self._call_runner("homes", action, name)

    def stop(self, ids: Sequence[str]) -> None:
        self._call_runner("stop", *ids)

    def forget(self, ids: Sequence[str]) -> None:
        """Delete these collected jobs from the guest."""
        self._call_runner("forget", *ids)

    def _list_jobs(self, script: str) -> dict[str, JobState]:
        jobs = self._parse_report(self._call_runner("report", wrapper=_script_command(script))).jobs
        if not all(map(_ID.fullmatch, jobs)):
            raise bad_reply(self._admin)
        return jobs

    def _parse_report(self, reply: bytes) -> QueueReport:
        try:
            return QueueReport.model_validate_json(reply)
        except ValidationError:
            raise bad_reply(self._admin) from None

    def _call_runner(self, *arguments: str, request: object = None, wrapper: Sequence[str] = ()) -> bytes:
        command, content = ["sudo", *wrapper, *COMMAND, *arguments], json.dumps(request).encode() if request else b""
        return self._checked_output(transport.capture(self._admin, command, content, timeout=_TIMEOUT))

    def _checked_output(self, result: process.Result) -> bytes:
        if result.returncode and os.strerror(errno.ENOSPC).encode() in result.stderr:
            raise FailedError(f"{self._admin.alias}'s disk is full", DISK_FULL_FIX)
        if result.returncode:
            raise FailedError(f"{self._admin.alias}'s queue failed: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout


def with_secrets(directory: str, command: Sequence[str]) -> list[str]:
    """Return the command by which the admin user runs `command` as dev, with the variables that SSH forwarded.

    Logging in as dev would expose the variables to ~/.bashrc and ~/.ssh/rc, which an agent can edit.
    """
    return ["sudo", "--preserve-env", *COMMAND, "enter", directory, *command]


def _script_command(name: str) -> list[str]:
    return ["sh", "-c", (data.CLOUD_INIT / f"guest/jobs/{name}.sh").read_text(), name]


class _LineSink(io.BytesIO):
    """A writable file that calls a function with each non-blank line."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line, self._partial = on_line, bytearray()

    def write(self, chunk: "ReadableBuffer", /) -> int:
        *ends, rest = (whole := bytes(chunk)).split(b"\n")
        for end in ends:
            if (line := bytes(self._partial + end)).strip():
                self._on_line(line)
            self._partial.clear()
        self._partial += rest[: max(_MAX_LINE_BYTES - len(self._partial), 0)]
        return len(whole)

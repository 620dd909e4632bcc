"""A guest's queue, as the workstation asks it. The other end is cloud-init/guest/jobs/runner.py."""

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
from agentvm.guest import payload
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport, nonsense
from agentvm.spec.work import LONGEST_RUN
from agentvm.text import tail

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

RUNNER = "/usr/local/libexec/agentvm-jobs"
LONGEST_TRANSCRIPT = 64 << 20
MAKE_ROOM = "delete something in the guest, or raise its `disk` and run `agentvm up`"

_COMMAND = ["python3", "-I", "-S", RUNNER]
_LONGEST_LINE = 4 << 20
_TIMEOUT = 600
_ID = re.compile(r"[\w-]{1,64}", re.ASCII)

Moment = Annotated[float, Field(ge=0, lt=2**32)]


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    input: str = ""
    output: Literal["events", "log"] = "log"
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = ()  # The names of the variables that came by --env.


@dataclass(frozen=True)
class Job:
    id: str
    directory: str
    timeout: int
    steps: Sequence[Step]


class JobState(BaseModel):
    state: Literal["queued", "running", "ended", "stopped", "interrupted", "unknown"]
    started: Moment | None = None
    ended: Moment | None = None
    cause: Literal["exited", "time-limit", "stopped", "error"] | None = None
    step: str = ""
    status: Annotated[int, Field(ge=-255, le=255)] | None = None
    truncated: bool = False
    disk_full: bool = False

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")


class Report(BaseModel):
    now: Moment
    jobs: dict[str, JobState]
    _received: float = PrivateAttr(default_factory=time.monotonic)

    def ago(self, moment: float) -> float:
        """Seconds since a moment on the guest's clock, which need agree with no other."""
        return min(max(self.now - moment, 0), time.time() / 2) + time.monotonic() - self._received


class Queue:
    def __init__(self, admin: Transport) -> None:
        self._admin = admin

    def renew(self) -> None:
        """Give the guest today's runner, so that no secret goes to an older one. A job that is running goes on."""
        shipped = payload.shipped("guest/jobs")
        # The runner comes last, as the next job may start it at any moment.
        program = {name: shipped[name] for name in sorted(shipped) if name.startswith("agentvm_")}
        program[RUNNER.rpartition("/")[2]] = shipped["runner.py"]
        sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in program.items())
        command = ["sudo", *_script("renew"), sums, *_COMMAND, "report"]
        self._check(transport.ask(self._admin, command, payload.archive(program), timeout=_TIMEOUT))

    def submit(self, jobs: Sequence[Job]) -> None:
        self._ask("submit", given=[asdict(job) for job in jobs])

    def once(self, step: Step) -> bytes:
        """Its output. It does not wait its turn."""
        return self._ask("once", given=asdict(step))

    def report(self, ids: Sequence[str]) -> Report:
        report = self._read(self._ask("report", *ids))
        if report.jobs.keys() != set(ids):
            raise nonsense(self._admin)
        return report

    def active(self) -> list[str]:
        """The jobs that are queued or running, oldest first, whichever computer sent them."""
        return [job for job, found in self._listed("unless-idle").items() if not found.is_over]

    def uncollected(self) -> list[str]:
        """The jobs that no computer has collected, the active ones among them.

        A rollback brings back those that its snapshot had, so one with an outcome in `Records` is safe all the same.
        """
        return list(self._listed("uncollected"))

    def follow(self, job: str, take: Callable[[bytes], None], *, timeout: float = 3 * LONGEST_RUN) -> bool:
        """Gives `take` each line of the job's events, until it ends. False if there were too many."""
        command, lines = ["sudo", *_COMMAND, "follow", job], _Lines(take)
        try:
            self._check(self._admin.bounded(command, b"", lines, limit=LONGEST_TRANSCRIPT, timeout=timeout))
        except process.TooMuchOutputError:
            return False
        lines.write(b"\n")
        return True

    def log(self, job: str) -> bytes:
        return self._ask("log", job)

    def stop(self, ids: Sequence[str]) -> None:
        self._ask("stop", *ids)

    def forget(self, ids: Sequence[str]) -> None:
        self._ask("forget", *ids)

    def _listed(self, script: str) -> dict[str, JobState]:
        jobs = self._read(self._ask("report", through=_script(script))).jobs
        if not all(map(_ID.fullmatch, jobs)):
            raise nonsense(self._admin)
        return jobs

    def _read(self, answer: bytes) -> Report:
        try:
            return Report.model_validate_json(answer)
        except ValidationError:
            raise nonsense(self._admin) from None

    def _ask(self, *order: str, given: object = None, through: Sequence[str] = ()) -> bytes:
        command, content = ["sudo", *through, *_COMMAND, *order], json.dumps(given).encode() if given else b""
        return self._check(transport.ask(self._admin, command, content, timeout=_TIMEOUT))

    def _check(self, result: process.Result) -> bytes:
        if result.returncode and os.strerror(errno.ENOSPC).encode() in result.stderr:
            raise FailedError(f"{self._admin.alias}'s disk is full", MAKE_ROOM)
        if result.returncode:
            raise FailedError(f"{self._admin.alias}'s queue failed: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout


def with_secrets(directory: str, command: Sequence[str]) -> list[str]:
    """Return what the administrator runs to start a command as dev, with the variables that SSH has carried.

    In a session of dev's own, ~/.bashrc and ~/.ssh/rc would have them first.
    """
    return ["sudo", "--preserve-env", *_COMMAND, "enter", directory, *command]


def _script(name: str) -> list[str]:
    return ["sh", "-c", (data.CLOUD_INIT / f"guest/jobs/{name}.sh").read_text(), name]


class _Lines(io.BytesIO):
    """A sink that hands on each line that is not blank."""

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take, self._begun = take, bytearray()

    def write(self, chunk: "ReadableBuffer", /) -> int:
        *ends, rest = (whole := bytes(chunk)).split(b"\n")
        for end in ends:
            if (line := bytes(self._begun + end)).strip():
                self._take(line)
            self._begun.clear()
        self._begun += rest[: max(_LONGEST_LINE - len(self._begun), 0)]
        return len(whole)

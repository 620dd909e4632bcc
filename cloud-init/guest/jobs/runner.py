"""A guest's job queue, which keeps working while the workstation is away. It runs as root, so jobs cannot touch it.

Jobs contain credentials, so they are kept only in memory (/run): no disk snapshot contains them, and after a reboot the
workstation sends them again. Only a job's output and result are written to the disk.

The first argument names the public method of `Queue` to call.
"""

import contextlib
import fcntl
import json
import os
import pwd
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # `python3 -I` leaves the script's directory off sys.path.

import agentvm_agents
import agentvm_handover
from agentvm_account import Account
from agentvm_homes import Homes
from agentvm_job import POLL, Job
from agentvm_login import CARRIED, Login
from agentvm_masking import Mask, guest_secrets
from agentvm_status import Json, Status, write_json

HEARTBEAT = 10
LONGEST_WINDOW = 3900  # Seconds. The gateway has closed a `setup_allow` by then.
MIN_FREE_BYTES = 8 << 20  # With fewer bytes free than this, the disk counts as full.


class Queue:
    def __init__(self, root: Path, user: pwd.struct_passwd) -> None:
        self._root, self._dev, self._homes = root, Account(user), Homes(root, user)
        self._queued, self._running = root / "run/agentvm-jobs/queued", root / "run/agentvm-jobs/running"
        self._results = root / "var/lib/agentvm-jobs"

    def submit(self) -> None:
        jobs = json.load(sys.stdin)
        for directory in (self._results, self._queued):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock(fcntl.LOCK_EX)
        for job in jobs:
            (self._results / job["id"]).mkdir()
        os.sync()  # Flush the jobs' git checkouts too, or a power cut could leave empty files in them.
        for job in jobs:
            # A job that needs the workstation goes after the others, which it would hold up if that is asleep.
            place = f"{job['has_window']:d}{time.monotonic_ns():020}"
            write_json(self._queued / f"{place}.{job['id']}", job, beside=self._queued)

    def work(self) -> None:
        """Run the first queued job, if there is one."""
        self._running.mkdir(exist_ok=True)
        while self._may_window_be_open():
            time.sleep(POLL)
        try:
            entry = min(self._queued.iterdir())
            taken = entry.rename(self._running / entry.name)
        except (ValueError, FileNotFoundError):
            return
        # Exit cleanly at a shutdown, so that the secrets in the job's transcripts still get masked.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        # A job that an older agentvm queued has no home. As after a reboot, the workstation sends it again.
        if "home" in (job := json.loads(taken.read_bytes())):
            ending = self._run(job)
            os.sync()  # The job's work must be on the disk before the job is marked as ended.
            Status(self._root, job["id"]).write("end", ending | {"ended": time.time()})
        taken.unlink()

    def once(self) -> None:
        """Read one step from standard input and run it now as dev, in `/`, without queueing it."""
        agentvm_agents.make_unreadable(self._root)
        Login(self._root, self._dev).start(json.load(sys.stdin), "/").wait()

    def homes(self, action: str, *names: str) -> None:
        """Call `create`, `adopt` or `remove` of `Homes`."""
        try:
            getattr(self._homes, action)(*names)
        except OSError as error:
            sys.exit(str(error))

    def visit(self, home: str, seconds: str, keys: str, *command: str) -> None:
        """Run one of the workstation's commands in a run's home. It has a network only if `keys` is a JSON list."""
        aliases = json.loads(keys)
        with self._homes.visit(home, is_online=aliases is not None) as box:
            if aliases is not None:
                agentvm_handover.give_keys(self._dev, box, aliases)
            try:
                status = Login(self._root, box).start_plainly(command).wait(float(seconds))
            except subprocess.TimeoutExpired:
                sys.exit(f"it did not end within {seconds} s")
        sys.exit(status if 0 <= status < 255 else 1)  # To SSH's caller, 255 means that the guest has gone.

    def enter(self, directory: str, *command: str) -> None:
        """Run the command of `agentvm exec --env`, with the variables that SSH has delivered."""
        carried = {name.removeprefix(CARRIED): value for name, value in os.environ.items() if name.startswith(CARRIED)}
        if not carried:
            sys.exit("the guest's sudo dropped the variables of --env: it has to know --preserve-env")
        terminal = {name: os.environ[name] for name in ("TERM",) if name in os.environ}
        for stream in range(3):  # The admin user owns stdin, stdout and stderr. dev must, to open /dev/stdout.
            if os.isatty(stream) or stat.S_ISFIFO(os.fstat(stream).st_mode):
                os.fchown(stream, self._dev.user.pw_uid, -1)
        agentvm_agents.make_unreadable(self._root)
        with self._masking(list(carried.values())):
            try:
                child = Login(self._root, self._dev).start_with_secrets(command, directory, terminal | carried)
            except (OSError, subprocess.SubprocessError) as error:
                print(error, file=sys.stderr)
                sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
            for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to the command too.
                signal.signal(number, signal.SIG_IGN)
            for number in (signal.SIGHUP, signal.SIGTERM):
                signal.signal(number, lambda received, _: child.send_signal(received))
            status = child.wait()
        sys.exit(status if status >= 0 else 128 - status)

    def report(self, *ids: str) -> None:
        """Print the state of these jobs as JSON. With no ids, report on every job that `forget` has not deleted."""
        self._lock(fcntl.LOCK_SH)
        jobs = {}
        for each in ids or [*self._active_ids(), *(entry.name for entry in self._results.glob("*"))]:
            status, state = Status(self._root, each), self._state(each)
            waiting = status.read("waiting") if state == "running" else {}
            jobs[each] = {"state": state, **status.read("start"), **waiting, **status.read("end")}
            jobs[each].pop("held", None)
        print(json.dumps({"now": time.time(), "jobs": jobs}))

    def follow(self, job: str) -> None:
        """Print a job's events from the first one, and keep printing new ones until the job ends."""
        path, sent, quiet_since = self._results / job / "events", 0, time.monotonic()
        while True:
            over = self._state(job) not in ("queued", "running")
            with contextlib.suppress(FileNotFoundError), path.open("rb") as events:
                events.seek(sent)
                for line in events:
                    if over or line.endswith(b"\n"):
                        sent += sys.stdout.buffer.write(line)
            if over:
                sys.stdout.buffer.write("".join(Status(self._root, job).read("end").get("held", [])).encode())
                return
            if time.monotonic() - quiet_since > HEARTBEAT:  # Send a blank line, which fails if the reader has gone.
                sys.stdout.buffer.write(b"\n")
                quiet_since = time.monotonic()
            sys.stdout.buffer.flush()
            time.sleep(POLL)

    def log(self, job: str, name: str = "log") -> None:
        with contextlib.suppress(FileNotFoundError):
            sys.stdout.buffer.write((self._results / job / name).read_bytes())

    def proceed(self, job: str, gate: str) -> None:
        """Tell a job that the workstation has opened or closed its `setup_allow`."""
        Status(self._root, job).write(gate, {})

    def stop(self, *ids: str) -> None:
        """Stop these jobs in reverse order. Otherwise, stopping the running job would let the next of them start."""
        for each in reversed(ids):
            if self._state(each) in ("queued", "running"):
                Status(self._root, each).write("stop", {})
            for entry in self._queued.glob(f"*.{each}"):
                with contextlib.suppress(FileNotFoundError):
                    entry.unlink()

    def forget(self, *ids: str) -> None:
        for each in ids:
            Status(self._root, each).delete()

    def _lock(self, kind: int) -> None:
        """Lock the queue until this process ends, so that a half-submitted job is not reported as interrupted."""
        with contextlib.suppress(FileNotFoundError):
            fcntl.flock(os.open(self._queued, os.O_RDONLY), kind)

    def _active_ids(self) -> list[str]:
        return [name.partition(".")[2] for name in sorted([*_entries(self._queued), *_entries(self._running)])]

    def _state(self, job: str) -> str:
        """Return a job's state. Search `queued` before `running`, so a job that starts during the search is found."""
        for directory in (self._queued, self._running):
            if any(name.endswith(f".{job}") for name in _entries(directory)):
                return directory.name
        for mark, state in (("end", "ended"), ("stop", "stopped"), ("", "interrupted")):
            if Status(self._root, job).has(mark):
                return state
        return "unknown"

    def _may_window_be_open(self) -> bool:
        """Return whether a job ended before the workstation closed its `setup_allow`. Collecting the job closes it."""
        with contextlib.suppress(FileNotFoundError):
            jobs = [Status(self._root, name) for name in _entries(self._results)]
            unclosed = [job for job in jobs if job.has("window") and not job.has("close")]
            return any(time.time() - job.last_change() < LONGEST_WINDOW for job in unclosed)
        return True

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._results).free < MIN_FREE_BYTES

    def _run(self, job: Json) -> Json:
        if self._is_disk_full():
            return {"cause": "error", "disk_full": True}
        (status := Status(self._root, job["id"])).write("start", {"started": time.time()})
        try:
            agentvm_agents.make_unreadable(self._root)
            ending = Job(self._root, self._dev, self._homes, status, job).run()
        except (OSError, ValueError, RecursionError, subprocess.SubprocessError) as error:
            ending = {"cause": "error", "step": str(error)}
        return ending | {"disk_full": ending.get("disk_full") or self._is_disk_full()}

    @contextlib.contextmanager
    def _masking(self, secrets: list[str]) -> Iterator[None]:
        mask = Mask([*secrets, *guest_secrets(self._root).values()])
        began = time.time() - 1  # A second early, since file mtimes lag behind the clock.
        try:
            yield
        finally:
            Login(self._root, self._dev).mask_records(mask, began, self._root / "tmp")


def _entries(directory: Path) -> list[str]:
    """List a directory, or return [] if it is missing: systemd removes `running` whenever a job ends."""
    try:
        return [entry.name for entry in directory.iterdir()]
    except FileNotFoundError:
        return []


def main(queue: Queue) -> None:
    os.umask(0o077)
    order, *arguments = sys.argv[1:]
    getattr(queue, order)(*arguments)


if __name__ == "__main__":
    main(Queue(Path("/"), pwd.getpwnam("dev")))

"""A guest's queue of jobs, which goes on with no workstation. Runs as root, out of reach of the jobs themselves.

A job is an id, a directory, a time limit and steps. It holds credentials, so it is only ever in memory, where a
restart loses it and no snapshot has it. Its output and its ending are on the disk.
"""

import contextlib
import json
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

POLL = 0.25
HEARTBEAT = 10
GRACE = 30  # For Claude Code to save its session and report its cost.
ROOM = {"events": 48 << 20, "log": 1 << 20}
LONGEST_LINE = 4 << 20
ENVIRONMENT = ("etc/environment", "etc/ssh/sshd_config.d/10-agentvm.conf")


class Queue:
    def __init__(self, root: Path, user: pwd.struct_passwd) -> None:
        self._root, self._user = root, user
        self._queued, self._running = root / "run/agentvm-jobs/queued", root / "run/agentvm-jobs/running"
        self._results = root / "var/lib/agentvm-jobs"

    def submit(self) -> None:
        jobs = json.load(sys.stdin)
        for directory in (self._results, self._queued):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for job in jobs:
            (self._results / job["id"]).mkdir()
            _write(self._queued / f"{time.monotonic_ns():020}.{job['id']}", job, beside=self._queued)

    def work(self) -> None:
        """The oldest job, if there is one."""
        self._running.mkdir(exist_ok=True)
        try:
            entry = min(self._queued.iterdir())
            taken = entry.rename(self._running / entry.name)
        except (ValueError, FileNotFoundError):
            return
        job = json.loads(taken.read_bytes())
        result = self._results / job["id"]
        _write(result / "start", {"started": time.time()})
        try:
            ending = self._steps(job, result)
        except (OSError, ValueError) as error:
            ending = {"cause": "error", "step": str(error)}
        _write(result / "end", ending | {"ended": time.time()})
        taken.unlink()

    def once(self) -> None:
        """One step, now, and in no repository."""
        self._start(json.load(sys.stdin), "/", None).wait()

    def report(self, *ids: str) -> None:
        """Given none, on all that have not been forgotten."""
        jobs = {}
        for each in ids or [*self._active(), *(entry.name for entry in self._results.glob("*"))]:
            state, result = self._state(each), self._results / each
            jobs[each] = {"state": state, **_read(result / "start"), **_read(result / "end")}
        print(json.dumps({"now": time.time(), "jobs": jobs}))

    def follow(self, job: str) -> None:
        """Its events from the first, until it ends."""
        path, sent, quiet_since = self._results / job / "events", 0, time.monotonic()
        while True:
            over = self._state(job) not in ("queued", "running")
            with contextlib.suppress(FileNotFoundError), path.open("rb") as events:
                events.seek(sent)
                for line in events:
                    if over or line.endswith(b"\n"):
                        sent += sys.stdout.buffer.write(line)
            if over:
                return
            if time.monotonic() - quiet_since > HEARTBEAT:  # Only a write shows that the reader has gone.
                sys.stdout.buffer.write(b"\n")
                quiet_since = time.monotonic()
            sys.stdout.buffer.flush()
            time.sleep(POLL)

    def log(self, job: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            sys.stdout.buffer.write((self._results / job / "log").read_bytes())

    def stop(self, *ids: str) -> None:
        """The last first, so that ending one does not start the next."""
        for each in reversed(ids):
            if self._state(each) in ("queued", "running"):
                (self._results / each / "stop").touch()
            for entry in self._queued.glob(f"*.{each}"):
                with contextlib.suppress(FileNotFoundError):
                    entry.unlink()

    def forget(self, *ids: str) -> None:
        for each in ids:
            shutil.rmtree(self._results / each, ignore_errors=True)

    def _active(self) -> list[str]:
        entries = [entry.name for directory in (self._queued, self._running) for entry in directory.glob("*.*")]
        return [name.partition(".")[2] for name in sorted(entries)]

    def _state(self, job: str) -> str:
        """Looks in the order in which a job moves, and so cannot miss one."""
        for directory in (self._queued, self._running):
            if any(directory.glob(f"*.{job}")):
                return directory.name
        for mark, state in (("end", "ended"), ("stop", "stopped"), ("", "interrupted")):
            if (self._results / job / mark).exists():
                return state
        return "unknown"

    def _steps(self, job: Json, result: Path) -> Json:
        deadline, ending = time.monotonic() + job["timeout"], {}
        for step in job["steps"]:
            child = self._start(step, job["directory"], subprocess.PIPE)
            streams = ((child.stdout, step["output"]), (child.stderr, "log"))
            copiers = [threading.Thread(target=_keep, args=(out, result / name), daemon=True) for out, name in streams]
            for copier in copiers:
                copier.start()
            cause = _supervise(child, deadline, result / "stop")
            ending = {"cause": cause, "step": step["name"], "status": child.returncode}
            # A server that the set-up left for the tests may hold its streams open.
            for copier in copiers:
                copier.join(2)
            if cause != "exited" or child.returncode:
                break
        events = result / "events"
        return ending | {"truncated": events.exists() and events.stat().st_size >= ROOM["events"]}

    def _start(self, step: Json, directory: str, output: int | None) -> subprocess.Popen[bytes]:
        """As an SSH login would, and with the step's variables on top of whatever a profile sets."""
        user = self._user
        words = [word for name in ENVIRONMENT for word in shlex.split((self._root / name).read_text(), comments=True)]
        system = dict(word.split("=", 1) for word in words if "=" in word)
        own = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
        own["XDG_RUNTIME_DIR"] = f"/run/user/{user.pw_uid}"
        carried = {f"AGENTVM_ENV_{name}": value for name, value in step["variables"].items()}
        with_env = str(self._root / "usr/local/libexec/agentvm-with-env")
        as_user: Json = {"user": user.pw_uid, "group": user.pw_gid}
        as_user["extra_groups"] = os.getgrouplist(user.pw_name, user.pw_gid)
        with os.fdopen(os.memfd_create("input"), "w+b") as source:
            source.write(step["input"].encode())
            source.seek(0)
            return subprocess.Popen(
                ["bash", "-lc", 'exec "$@"', "bash", "env", "--chdir", directory, with_env, *step["command"]],
                env={"PATH": os.defpath, **system, **own, **carried},
                cwd=user.pw_dir,
                stdin=source,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o022,
                **({} if user.pw_uid == os.getuid() else as_user),
            )


def _supervise(child: subprocess.Popen[bytes], deadline: float, stop: Path) -> str:
    """Returns why it ended."""
    while not _has_ended(child, POLL):
        if stop.exists() or time.monotonic() > deadline:
            # At SIGTERM, Claude Code would give no result.
            os.killpg(child.pid, signal.SIGINT)
            if not _has_ended(child, GRACE):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            return "stopped" if stop.exists() else "time-limit"
    return "exited"


def _has_ended(child: subprocess.Popen[bytes], patience: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(patience)
    return child.returncode is not None


def _keep(stream: IO[bytes], path: Path) -> None:
    """Once the events fill their room, only a result is still kept. A log starts again, since its end says most."""
    with path.open("ab", buffering=0) as file:
        while line := stream.readline(LONGEST_LINE):
            excess = os.fstat(file.fileno()).st_size - ROOM[path.name]
            if excess >= 0 and path.name == "log":
                file.truncate(0)
            elif excess >= 0 and not (b'"type":"result"' in line and excess < 2 * LONGEST_LINE):
                continue
            with contextlib.suppress(OSError):  # A full disk must not stall the job on its pipe.
                file.write(line[-ROOM[path.name] :])


def _write(path: Path, value: object, beside: Path | None = None) -> None:
    draft = (beside or path).with_suffix(f".{os.getpid()}")
    with draft.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def main(queue: Queue) -> None:
    os.umask(0o077)
    order, *arguments = sys.argv[1:]
    getattr(queue, order)(*arguments)


if __name__ == "__main__":
    main(Queue(Path("/"), pwd.getpwnam("dev")))

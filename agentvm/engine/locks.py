"""Keeping an agentvm command and a separate `pulumi` command from changing a stack at the same time.

agentvm holds command.lock, and Pulumi has its own lock. Each takes its lock and then checks the other's.
"""

import fcntl
import json
import os
import socket
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from agentvm.engine import backends, binding
from agentvm.engine.cli import Engine
from agentvm.errors import FailedError
from agentvm.project import program
from agentvm.project.layout import StackFiles

_CLOCK_SLACK = 60  # Seconds. After a clock change, a process can seem to have started later than it took its lock.


def command_lock(stack: StackFiles) -> Path:
    return stack.private("command.lock")


def refuse_if_command_running(stack: StackFiles) -> None:
    """Raise if an agentvm command has locked the stack. Otherwise `pulumi up` could start a guest during a rollback."""
    if os.environ.get(binding.OWN_ENGINE):
        return
    try:
        with suppress(FileNotFoundError), command_lock(stack).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FailedError(f"an agentvm command is changing {stack.name}", "wait for it") from None


def engine_holder(engine: Engine) -> str | None:
    """Describe the Pulumi process that has locked the stack, if any. Delete the locks of dead local processes."""
    for lock in _pulumi_lock_files(engine.stack):
        try:
            # A power cut can leave the lock file empty.
            holder = json.loads(content) if (content := lock.read_bytes()) else None
        except FileNotFoundError:
            continue
        except ValueError:
            holder = {}
        if holder is not None and (holder.get("hostname") != socket.gethostname() or _is_running(holder)):
            return f"process {holder.get('pid', '?')} on {holder.get('hostname', '?')} has locked this stack"
        lock.unlink(missing_ok=True)
    return None


def refuse_if_pulumi_running(engine: Engine) -> None:
    if holder := engine_holder(engine):
        raise FailedError(holder, "let it finish; if it has gone, run `pulumi cancel`")


def _pulumi_lock_files(stack: StackFiles) -> list[Path]:
    """Return Pulumi's lock files if the backend is a directory. Other backends are left to manage their own locks."""
    bound = binding.recorded(stack)
    backend = bound.backend if bound else (backends.configured(stack.project) or (backends.OWN,))[0]
    if not (directory := backends.directory(stack.project, backend)):
        return []
    project_name = bound.project if bound else program.read(stack.project).name
    return sorted(directory.glob(f".pulumi/locks/organization/{project_name}/{stack.name}/*.json"))


def _is_running(holder: dict[str, str]) -> bool:
    """Return whether the lock's holder still runs. A process with its pid but newer than the lock is not the holder."""
    import psutil  # psutil is slow to import, and most commands find no lock to check.

    try:
        candidate = psutil.Process(int(holder["pid"]))
        if candidate.status() == psutil.STATUS_ZOMBIE:
            return False
        return candidate.create_time() <= datetime.fromisoformat(holder["timestamp"]).timestamp() + _CLOCK_SLACK
    except psutil.NoSuchProcess:
        return False
    except (psutil.AccessDenied, LookupError, ValueError):
        return True

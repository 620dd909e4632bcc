"""Installs the guard in a jail, and copies its audit records to a log that the jail cannot see."""

import json
import shlex
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import agentvm
from agentvm.guard import audit, collector, hook, policy, rules
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import trust

MANAGED_DIRECTORY = Path(policy.MANAGED_DIRECTORIES["linux"])
HOOK_SETTINGS = MANAGED_DIRECTORY / "managed-settings.d" / "zz-agentvm-jail.json"

_READ_ONLY_LIBRARY = Path("/run/agentvm-lib")
# This is less than the rotated audit logs hold, so a jail cannot push out its own early records by flooding the log.
_MAX_LOG_BYTES_PER_JAIL = 64 << 20


def install(view: View, program: str, **more_settings: object) -> None:
    """Add the guard hook to Claude Code's managed settings, where `--bare` and `disableAllHooks` cannot turn it off.

    `program` is the shell's words for a program whose command `guard` is the guard.
    """
    for entry in [*MANAGED_DIRECTORY.glob("*"), *HOOK_SETTINGS.parent.glob("*")]:
        if entry != HOOK_SETTINGS.parent and entry.exists():
            view.mounts[entry] = JailMount("read", entry.resolve())
            view.protect(entry)
    # Other settings could name certificates that leave out the gateway's, as those of `harden` do.
    certificates = dict.fromkeys(trust.VARIABLES, str(trust.BUNDLE))
    settings = {"hooks": rules.hooks(f"{program} guard", hook.TIMEOUT), "env": certificates, **more_settings}
    view.mounts[HOOK_SETTINGS] = JailMount("data", content=json.dumps(settings).encode())


def install_with_own_python(view: View) -> None:
    # -I stops Python from importing modules from the project or from the jail's home directory.
    install(view, shlex.join([sys.executable, "-I", "-c", "from agentvm.entry import main; main()"]))
    _redirect_editable_installs(view)


def _redirect_editable_installs(view: View) -> None:
    """Make Python import agentvm from a read-only mount, since a `pip install -e` checkout may be writable."""
    package = Path(agentvm.__file__).resolve().parent
    view.mounts[_READ_ONLY_LIBRARY / package.name] = JailMount("read", package)
    for file in (file for directory in site.getsitepackages() for file in Path(directory).glob("*.pth")):
        lines = file.read_text().splitlines()
        if unsafe := {line for line in lines if line.startswith("/") and not view.is_read_only(Path(line))}:
            content = "".join(f"{_READ_ONLY_LIBRARY if line in unsafe else line}\n" for line in lines)
            view.mounts[file.resolve()] = JailMount("data", content=content.encode())


@contextmanager
def audit_socket(project: Path) -> Iterator[Path]:
    """Yield the path of a socket to mount in the jail. Records sent to it are appended to the user's audit log."""
    audit.log_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    audit.log_path().touch(mode=0o600)
    # TMPDIR is avoided because it may be inside the project, or too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="agentvm-jail-", dir="/tmp") as directory:
        path = Path(directory, "audit.sock")
        with socket.create_server(str(path), family=socket.AF_UNIX, backlog=128) as server:
            thread = threading.Thread(target=_collect_records, args=(server, project))
            thread.start()
            try:
                yield path
            finally:
                server.shutdown(socket.SHUT_RDWR)  # The thread logs the waiting connections, then ends.
                thread.join()


def _collect_records(server: socket.socket, project: Path) -> None:
    bytes_left = _MAX_LOG_BYTES_PER_JAIL
    while True:
        try:
            client, _ = server.accept()
        except OSError:
            return
        with client:
            if bytes_left > 0 and (record := collector.receive_record(client, timeout=2)):
                bytes_left -= _log_record(record, project)
                if bytes_left <= 0:
                    _log_record({"event": "overflow", "reason": "this jail's further records are dropped"}, project)


def _log_record(record: dict[str, object], project: Path) -> int:
    """Log a record and return the bytes written. Its `jail` field is set here, outside the jail, to prevent forgery."""
    try:
        return collector.append_record(record | {"jail": str(project)}, audit.log_path(), 0o600)
    except OSError as error:
        print(f"warning: {audit.log_path()}: {error.strerror}; a tool call was not recorded", file=sys.stderr)
        return 0

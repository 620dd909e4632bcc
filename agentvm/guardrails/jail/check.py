"""Proves from inside that a jail holds. What to try is listed here, apart from the code that mounts it."""

import json
import os
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agentvm.credentials import real_places
from agentvm.errors import UnreachableError
from agentvm.exposure import sockets
from agentvm.guard import audit
from agentvm.guard.policy import claude_directory
from agentvm.guardrails.jail import environment, git, hostile, launch, programs, state
from agentvm.guardrails.jail.hook import DROP_IN, MANAGED
from agentvm.guardrails.jail.plan import Jail
from agentvm.guardrails.jail.project import CLAUDE_SETTINGS
from agentvm.guardrails.jail.view import Mount
from agentvm.text import tail

_PROBE, _ORDERS = Path("/run/agentvm-probe.py"), Path("/run/agentvm-probe.json")
_SET_FOR_IT = ("HOME", "PWD", "CLAUDE_CONFIG_DIR", "DISABLE_AUTOUPDATER")
_AUDITED = "the audit log is written outside, and is out of reach"

Probes = dict[str, object]  # A function of probe.py, and its argument.


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["pass", "fail"]
    detail: str


def prove(jail: Jail, passed: Iterable[str]) -> list[Check]:
    """`passed` names the variables that the user asked for."""
    token, start = f"agentvm-check-{uuid.uuid4().hex}", audit.log_path().stat().st_size
    with socket.create_server(f"\0{token}", family=socket.AF_UNIX):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(f"\0{token}")
        found = _ask(jail, _isolation(jail, passed, token) | _settings(jail) | _guard(jail, token))
    with audit.log_path().open("a+b") as log:
        log.seek(start if start <= os.fstat(log.fileno()).st_size else 0)  # It may have been rotated.
        if f'"token": "{token}"'.encode() not in log.read():
            found[_AUDITED].append("a record sent from inside did not arrive")
    return [Check(name, "fail" if holes else "pass", "; ".join(holes[:5])) for name, holes in found.items()]


def _isolation(jail: Jail, passed: Iterable[str], decoy: str) -> dict[str, Probes]:
    devices = [line.split()[2] for line in Path("/proc/self/mountinfo").read_text("latin-1").splitlines()]
    allowed = [jail.project, jail.claude_directory, *filter(None, [jail.git_directory])]
    private = [Path.home(), claude_directory(), *real_places(Path.home()), state.root().parent, *jail.survey.private]
    namespaces = {kind: str(Path("/proc/self/ns", kind).readlink()) for kind in ("pid", "ipc", "user")}
    return {
        "the project and Claude Code's state are writable": {"unwritable": [jail.project, jail.claude_directory]},
        "nothing else is writable": {"other_trees": {"devices": devices, "allowed": allowed}},
        "the home, credentials and agentvm's keys are gone": {"visible": _identities(private)},
        "the SSH agent, D-Bus and X11 are gone": {"visible": _identities([*sockets(), Path("/tmp")])},
        "abstract sockets are closed": {"reachable": decoy},
        "the environment is gone": {"variables": [*environment.inherited(), *passed, *_SET_FOR_IT]},
        "other processes are out of reach": {"namespaces": namespaces},
        "it has no privileges": {"privileges": None},
        "the terminal cannot be injected into": {"terminal": None},
    }


def _settings(jail: Jail) -> dict[str, Probes]:
    users = [jail.claude_directory / name for name in (*state.SETTINGS_FILES, *state.SETTINGS_DIRECTORIES)]
    projects = [jail.project / name for name in CLAUDE_SETTINGS] + jail.survey.claude
    entry = jail.project / ".git"
    repository = jail.git_directory or entry
    gits = [repository / name for name in git.OBEYED] + ([] if entry.is_dir() else [entry])
    gits += sorted(
        jail.view.protected.keys() - {*projects, *jail.survey.private, Path(sys.prefix), *programs.own_python()}
    )
    parents = {parent for path in (*projects, *gits) for parent in path.parents if jail.project in parent.parents}
    managed = [path for path in MANAGED.rglob("*") if path.exists()]
    return {
        "your settings and hooks are read-only": {"writable": users},
        "the project's settings are read-only": {"writable": projects},
        "git's settings and hooks are read-only": {"writable": gits},
        "none of them can be renamed aside": {"movable": sorted(parents)},
        "managed settings apply, read-only": {"missing": managed, "writable": [MANAGED, DROP_IN.parent, *managed]},
    }


def _guard(jail: Jail, token: str) -> dict[str, Probes]:
    call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "cwd": jail.project, "session_id": "jail-check"}
    record = json.dumps({"event": "jail-check", "token": token}) + "\n"
    return {
        "the guard allows and denies": {"guard": {"settings": DROP_IN, "call": call}},
        "the guard cannot be changed": {"writable": [DROP_IN, *programs.own_python()], "imports": None},
        _AUDITED: {"unheard": {"socket": audit.SOCKET, "line": record}, "visible": _identities([audit.log_path()])},
    }


def _identities(paths: Iterable[Path]) -> dict[str, tuple[int, int]]:
    """By which the probe tells this computer's file from the jail's of the same name."""
    identities = {}
    for path in paths:
        with suppress(OSError):
            identities[str(path)] = (path.stat().st_dev, path.stat().st_ino)
    return identities


def _ask(jail: Jail, checks: dict[str, Probes]) -> dict[str, list[str]]:
    """On a terminal of its own, so that an injection which works does no harm."""
    jail.view.mounts[_PROBE] = Mount("read", Path(__file__).with_name("probe.py"))
    jail.view.mounts[_ORDERS] = Mount("data", content=json.dumps(checks, default=str).encode())
    with ExitStack() as stack:
        screen, terminal = (stack.enter_context(os.fdopen(end, "r+b", buffering=0)) for end in os.openpty())
        answer = stack.enter_context(tempfile.TemporaryFile())
        command: list[str | Path] = [sys.executable, "-I", "-S", _PROBE, _ORDERS]
        launch.run(jail, command, terminal=terminal.fileno(), output=answer.fileno())
        answer.seek(0)
        if (found := hostile.parse_object(answer.read())).keys() == checks.keys():
            return found
        os.set_blocking(screen.fileno(), False)
        raise UnreachableError(f"the checks did not run: {tail(screen.read(4096) or b'', 3)}", "mend it, and try again")

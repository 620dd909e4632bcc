"""Tests a jail or a container from inside for `--check`, by trying real accesses instead of trusting the plan."""

import json
import os
import socket
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agentvm import process
from agentvm.credentials import real_credential_paths
from agentvm.errors import UnreachableError
from agentvm.exposure import service_sockets
from agentvm.guard import audit
from agentvm.guard.policy import claude_directory
from agentvm.guardrails.jail import programs, project, state, untrusted
from agentvm.guardrails.jail.guard_hook import HOOK_SETTINGS, MANAGED_DIRECTORY
from agentvm.guardrails.jail.plan import Jail
from agentvm.guardrails.jail.view import JailMount
from agentvm.guardrails.network.check import NetworkCheck, Probes
from agentvm.text import tail

_PROBE, _PROBE_INPUT = Path("/run/agentvm-probe.py"), Path("/run/agentvm-probe.json")
_AUDIT_CHECK = "the audit log is written outside, and is out of reach"


@dataclass(frozen=True)
class JailCheck:
    name: str
    result: Literal["pass", "fail"]
    detail: str


@dataclass(frozen=True)
class Subject:
    """What differs between the check of a jail and that of a container."""

    run: Callable[..., int]  # This takes what `launch.run` takes.
    python: process.Command
    guard_probes: Probes  # These find ways to change the guard's code.
    own_variables: Iterable[str] = ()
    own_mounts: Iterable[Path] = ()  # These are writable, and are discarded afterwards.
    own_checks: dict[str, Probes] = field(default_factory=dict)


def check_jail(jail: Jail, subject: Subject, network: NetworkCheck) -> list[JailCheck]:
    """Run every check inside the jail and return the results."""
    token, start = f"agentvm-check-{uuid.uuid4().hex}", audit.log_path().stat().st_size
    with socket.create_server(f"\0{token}", family=socket.AF_UNIX):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(f"\0{token}")
        checks = _isolation_checks(jail, subject, token) | subject.own_checks | network.probes()
        problems = _run_probes(jail, subject, checks | _settings_checks(jail) | _guard_checks(jail, subject, token))
    for name, problem in network.seen_outside():
        problems[name].append(problem)
    with audit.log_path().open("a+b") as log:
        log.seek(start if start <= os.fstat(log.fileno()).st_size else 0)  # If the log has shrunk, it was rotated.
        if f'"token": "{token}"'.encode() not in log.read():
            problems[_AUDIT_CHECK].append("a record sent from inside did not reach the audit log")
    return [JailCheck(name, "fail" if found else "pass", "; ".join(found[:5])) for name, found in problems.items()]


def _isolation_checks(jail: Jail, subject: Subject, socket_name: str) -> dict[str, Probes]:
    devices = [line.split()[2] for line in Path("/proc/self/mountinfo").read_text("latin-1").splitlines()]
    allowed = [jail.project, jail.claude_directory, *filter(None, [jail.external_git_directory])]
    private = [Path.home(), claude_directory(), *real_credential_paths(Path.home()), state.root().parent]
    private += jail.sensitive.agentvm_state
    namespaces = {kind: str(Path("/proc/self/ns", kind).readlink()) for kind in ("pid", "ipc", "user")}
    scope = {"devices": devices, "allowed": allowed, "own": list(subject.own_mounts)}
    variables = [*jail.environment, *subject.own_variables, "PWD"]
    return {
        "the project and Claude Code's state are writable": {"find_unwritable": [jail.project, jail.claude_directory]},
        "nothing else is writable": {"find_writable_mounts": scope},
        "the home, credentials and agentvm's keys are gone": {"find_visible": _file_ids(private)},
        "the SSH agent, Docker, D-Bus and X11 are gone": {
            "find_visible": _file_ids([*service_sockets(), Path("/tmp")])
        },
        "abstract sockets are closed": {"try_abstract_socket": socket_name},
        "the environment is gone": {"find_leaked_variables": variables},
        "other processes are out of reach": {"find_shared_namespaces": namespaces},
        "it has no privileges": {"find_privileges": None},
    }


def _settings_checks(jail: Jail) -> dict[str, Probes]:
    user_paths = [jail.claude_directory / name for name in (*state.SETTINGS_FILES, *state.SETTINGS_DIRECTORIES)]
    project_paths = [jail.project / name for name in project.CLAUDE_SETTINGS] + jail.sensitive.claude
    dot_git = jail.project / ".git"
    git_paths = [(jail.external_git_directory or dot_git) / name for name in project.GIT_PATHS]
    git_paths += [] if dot_git.is_dir() else [dot_git]
    checked_elsewhere = {
        *project_paths,
        *jail.sensitive.agentvm_state,
        Path(sys.prefix),
        *programs.python_paths(),
        *programs.GATEWAY_DATA,
    }
    git_paths += sorted(jail.view.protected.keys() - checked_elsewhere)
    parents = {above for path in project_paths + git_paths for above in path.parents if jail.project in above.parents}
    managed = [MANAGED_DIRECTORY, HOOK_SETTINGS.parent, *filter(Path.exists, MANAGED_DIRECTORY.rglob("*"))]
    return {
        "your settings and hooks are read-only": {"find_writable": user_paths},
        "the project's settings are read-only": {"find_writable": project_paths},
        "git's settings and hooks are read-only": {"find_writable": git_paths},
        "none of them can be renamed aside": {"find_renamable": sorted(parents)},
        "managed settings apply, read-only": {"find_missing": managed, "find_writable": managed},
    }


def _guard_checks(jail: Jail, subject: Subject, token: str) -> dict[str, Probes]:
    call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "cwd": jail.project, "session_id": "jail-check"}
    record = json.dumps({"event": "jail-check", "token": token}) + "\n"
    audit_call = {"socket": audit.SOCKET, "line": record}
    return {
        "the guard allows and denies": {"try_guard": {"settings": HOOK_SETTINGS, "call": call}},
        "the guard cannot be changed": subject.guard_probes,
        _AUDIT_CHECK: {"try_audit_socket": audit_call, "find_visible": _file_ids([audit.log_path()])},
    }


def _file_ids(paths: Iterable[Path]) -> dict[str, tuple[int, int]]:
    """Return each file's device and inode, so a probe can tell the real file from another at the same path."""
    ids = {}
    for path in paths:
        with suppress(OSError):
            ids[str(path)] = (path.stat().st_dev, path.stat().st_ino)
    return ids


def _run_probes(jail: Jail, subject: Subject, checks: dict[str, Probes]) -> dict[str, list[str]]:
    """Run probe.py in the jail and return each check's problems. Use a new terminal, as one probe types into it."""
    jail.view.mounts[_PROBE] = JailMount("read", Path(__file__).with_name("probe.py"))
    with ExitStack() as stack:
        screen, terminal = (stack.enter_context(os.fdopen(end, "r+b", buffering=0)) for end in os.openpty())
        output = stack.enter_context(tempfile.TemporaryFile())
        identity = _file_ids([Path(os.ttyname(terminal.fileno()))]).popitem()[1]
        checks = checks | {"the terminal cannot be injected into": {"try_terminal_injection": identity}}
        jail.view.mounts[_PROBE_INPUT] = JailMount("data", content=json.dumps(checks, default=str).encode())
        with suppress(UnreachableError):  # If it did not start, the reason is on its terminal.
            subject.run(
                jail, [*subject.python, _PROBE, _PROBE_INPUT], terminal=terminal.fileno(), output=output.fileno()
            )
        output.seek(0)
        if (problems := untrusted.parse_json_object(output.read())).keys() == checks.keys():
            return problems
        os.set_blocking(screen.fileno(), False)
        cause = f"the checks could not run in the {jail.layer}: {tail(screen.read(4096) or b'', 3)}"
        raise UnreachableError(cause, f"fix that, until `agentvm {jail.layer} --exec true` works")

"""Plans and makes the changes in Claude Code's managed directory, for `agentvm harden` and its `--undo`."""

import base64
import hashlib
import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agentvm import process
from agentvm.errors import FailedError, InputError
from agentvm.guardrails import harden, json_edit
from agentvm.guardrails.json_edit import Document
from agentvm.guardrails.managed import program, repository, settings, write_files
from agentvm.guardrails.managed.extensions import Extensions
from agentvm.text import tail

Step = tuple[str, str, dict[str, Any]]


class ManagedRecord(BaseModel):
    """What `harden` was asked for, and what it found in the managed directory, so that it can be undone."""

    version: Literal[1] = 1
    kept: list[str] = []
    allowed: list[str] = []
    original: str | None = None  # The text of a file that was already at our settings' path.
    original_mode: int = 0o644
    made: list[str] = []  # The directories that did not exist.
    written: dict[str, str] = {}  # The digest of each file as `harden` wrote it, by its name.


@dataclass(frozen=True)
class Plan:
    steps: list[Step] = field(default_factory=list)
    diff: str = ""
    edited: dict[Path, str] = field(default_factory=dict)  # Files that would lose text which `harden` did not write.
    stopped: list[str] = field(default_factory=list)  # The user's extensions that are not kept.


def settings_path() -> Path:
    return program.managed_directory() / "managed-settings.d" / "agentvm.json"


def servers_path() -> Path:
    return program.managed_directory() / "managed-mcp.json"


def record_path() -> Path:
    return program.managed_directory() / "agentvm-harden.json"


def managed_files() -> list[Path]:
    """Return the managed settings files in the order in which Claude Code reads them. A later one wins."""
    drop_ins = [path for path in sorted(settings_path().parent.glob("*.json")) if not path.name.startswith(".")]
    return [*filter(Path.exists, [program.managed_directory() / "managed-settings.json"]), *drop_ins]


def read_managed(path: Path) -> Document:
    try:
        return repository.read(path)
    except repository.UnreadableError as error:
        raise InputError(str(error), "have this computer's administrator correct that file") from None


def read_record() -> ManagedRecord | None:
    if (text := _read(record_path())) is None:
        return None
    try:
        return ManagedRecord.model_validate_json(text)
    except ValidationError:
        fix = f"upgrade agentvm, or use sudo to delete it, {settings_path()} and {program.directory()}"
        raise InputError(f"{record_path()} is damaged, or from a newer agentvm", fix) from None


def is_outdated() -> bool:
    """Return whether a copy of the hook is installed that is not this agentvm's."""
    return program.directory().exists() and program.read(program.directory()) != program.files()


def is_current() -> bool:
    """Return whether the installed settings and hook are those that `harden` would install, or print, today."""
    record = read_record()
    if record and program.read(program.directory()) != program.files():
        return False
    hook = program.command() if record else program.uninstalled_command()
    both = [read_managed(settings_path()), wanted_settings(hook, record or ManagedRecord())]
    if both[0].get("allowedMcpServers") and not servers_path().exists():
        return False  # A repository's server could take one of the allowed names.
    # The values of these follow the user's shell and marketplaces, and any value is a lock.
    for document in both:
        document["env"] = sorted(document.get("env") or ())
        document["strictKnownMarketplaces"] = "strictKnownMarketplaces" in document
    return both[0] == both[1]


def wanted_settings(hook: list[str], record: ManagedRecord) -> Document:
    own, others = harden.own_settings(), dict[str, Any]()
    for path in managed_files():
        if path != settings_path():
            with suppress(json_edit.MismatchError):  # Claude Code drops a key of the wrong type.
                json_edit.merge(others, read_managed(path))
    document = settings.build(hook, own, found := Extensions.find(own), others, record.kept, record.allowed)
    names = list(found.kept_servers(record.kept, hook, record.allowed))
    if _has_administrators_servers(record) and "allowedMcpServers" not in others:
        names = list(read_managed(servers_path()).get("mcpServers", {}))
    # A name alone is safe to allow only because managed-mcp.json shuts out every other source of servers.
    return document | {"allowedMcpServers": [{"serverName": name} for name in names]}


def plan_hardening(keep: Collection[str] = (), allow: Collection[str] = ()) -> Plan:
    """Plan the installation. What earlier runs were asked to keep or allow stays so."""
    before = read_record()
    record = before.model_copy(deep=True) if before else _first_record()
    found = Extensions.find(harden.own_settings())
    if unknown := [name for name in keep if name not in found.names]:
        fix = f"name one of {', '.join(found.names)}" if found.names else "add it to your user-level settings first"
        raise InputError(f"your own Claude Code has no `{unknown[0]}` to keep", fix)
    record.kept, record.allowed = sorted({*record.kept, *keep}), sorted({*record.allowed, *allow})

    wanted: dict[Path, str | None] = {}
    servers = found.kept_servers(record.kept, program.command(), record.allowed)
    if not _has_administrators_servers(record):
        wanted[servers_path()] = _json_text({"mcpServers": servers}) if servers else None
    elif servers:
        raise InputError(f"{servers_path()} is an administrator's, so it is left alone", "have the server added there")
    # The settings allow servers by name, which is safe only while the servers' file exists.
    document = {settings_path(): _json_text(wanted_settings(program.command(), record))}
    wanted = {**wanted, **document} if servers else {**document, **wanted}

    changes = _plan_files(wanted, record)
    record.written = {path.name: _digest(text) for path, text in wanted.items() if text is not None}
    # The record comes before the files, so an interrupted run can be undone. It forgets a file only once that is gone.
    meanwhile = record.model_copy(update={"written": (before.written if before else {}) | record.written})
    steps = [_record_step(meanwhile)] * (meanwhile != before)
    diff = changes.diff
    if program.read(program.directory()) != (files := program.files()):
        steps.append(("replace program", str(program.directory()), {n: _encode(data) for n, data in files.items()}))
        diff += f"\nA copy of the hook's code goes into {program.directory()}."
    stopped = [name for name in found.names if name not in record.kept]
    steps += changes.steps + [_record_step(record)] * (record != meanwhile)
    return Plan(steps, diff.strip(), changes.edited, stopped)


def plan_undo() -> Plan:
    if not (record := read_record()):
        return Plan()
    wanted = {settings_path(): record.original} | ({servers_path(): None} if _has_our_servers(record) else {})
    changes = _plan_files(wanted, record, record.original_mode)
    steps = [*changes.steps, ("replace program", str(program.directory()), {}), ("delete", str(record_path()), {})]
    steps += [("delete if empty", name, {}) for name in record.made]
    return Plan(steps, f"{changes.diff}\n{program.directory()} is removed.".strip(), changes.edited)


def needs_sudo() -> bool:
    directories = [settings_path().parent, program.directory(), program.managed_directory()]
    nearest = [next(path for path in (each, *each.parents) if path.exists()) for each in directories]
    return os.geteuid() != 0 and not all(os.access(path, os.W_OK) for path in nearest)


def apply(plan: Plan) -> list[Path]:
    """Carry out the plan, with sudo if that is needed, and return the backups of files that had been edited by hand."""
    if not plan.steps:
        return []
    without_root = "`agentvm harden --user` needs no root, but a repository can switch it off"
    if (sudo := ["sudo", "--"] * needs_sudo()) and not shutil.which("sudo"):
        cause = f"only root can write to {program.managed_directory()}, and sudo is not installed"
        raise FailedError(cause, f"install sudo; {without_root}")
    backups = [harden.back_up(path.name, text) for path, text in plan.edited.items()]
    command = [*sudo, *program.python(), "-B", write_files.__file__]
    if (result := process.run(command, stdin=json.dumps(plan.steps).encode(), check=False)).returncode:
        cause = f"{program.managed_directory()} could not be written: {tail(result.stderr)}"
        raise FailedError(cause, f"run the command again at a terminal, as a user who may use sudo; {without_root}")
    return backups


def _first_record() -> ManagedRecord:
    if program.directory().exists():
        raise InputError(f"{program.directory()} exists, and `harden` has no record of it", "move it away with sudo")
    made = [str(path) for path in (settings_path().parent, program.managed_directory()) if not path.exists()]
    if (original := _read(settings_path())) is None:
        return ManagedRecord(made=made)
    return ManagedRecord(made=made, original=original, original_mode=settings_path().stat().st_mode & 0o777)


def _has_our_servers(record: ManagedRecord) -> bool:
    return servers_path().name in record.written


def _has_administrators_servers(record: ManagedRecord) -> bool:
    return servers_path().exists() and not _has_our_servers(record)


def _plan_files(wanted: dict[Path, str | None], record: ManagedRecord, mode: int = 0o644) -> Plan:
    steps, diffs, edited = list[Step](), [], {}
    for path, after in wanted.items():
        if path.is_symlink():
            fix = "add the output of `agentvm harden --print-managed` to whatever generates that file"
            raise InputError(f"{path} is a link, so it is left alone", fix)
        if (before := _read(path)) == after:
            continue
        if before is not None and _digest(before) != record.written.get(path.name):
            edited[path] = before
        if path == servers_path():  # A server's variables and headers may be secrets, so they are not shown or shared.
            diffs.append(
                f"{path} gets these servers: {', '.join(json.loads(after or '{}').get('mcpServers', ['none']))}."
            )
            access: dict[str, Any] = {"mode": 0o400, "owner": (os.getuid(), os.getgid())}
        else:
            diffs.append(harden.diff(path, before, after))
            access = {"mode": mode}
        steps.append(("delete", str(path), {}) if after is None else _write_step(path, after, **access))
    return Plan(steps, "\n".join(diffs), edited)


def _record_step(record: ManagedRecord) -> Step:
    return _write_step(record_path(), record.model_dump_json(indent=2) + "\n")


def _write_step(path: Path, text: str, **access: Any) -> Step:
    return "write", str(path), {"content": _encode(text.encode()), **access}


def _read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not valid UTF-8", "save it as UTF-8, or move it away with sudo") from None
    except OSError as error:
        fix = "run the command as the user who ran `agentvm harden`, or make that file readable with sudo"
        raise InputError(f"{path} cannot be read ({error.strerror})", fix) from None


def _json_text(document: Document) -> str:
    return json.dumps(document, indent=2) + "\n"


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""Puts the workstation's profile into the user's Claude Code settings, and takes it out again."""

import difflib
import itertools
import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from pydantic import BaseModel, ValidationError

from agentvm import files
from agentvm.errors import FailedError, InputError
from agentvm.guard import policy
from agentvm.guardrails import json_merge, json_text, profile
from agentvm.guardrails.json_merge import Change, Document

_ASKING_MODES = ("default", "manual", "acceptEdits", "plan", "dontAsk")


class Record(BaseModel):
    """What `harden` has changed. It is kept beside the settings."""

    version: Literal[1] = 1
    original: str | None  # The file's text before the first change, if there was a file.
    changes: list[Change] = []


@dataclass(frozen=True)
class Plan:
    path: Path
    before: str | None
    after: str | None
    record: Record | None

    @property
    def diff(self) -> str:
        before, after = ((text or "").splitlines() for text in (self.before, self.after))
        return "\n".join(difflib.unified_diff(before, after, str(self.path), str(self.path), lineterm=""))


def settings_path() -> Path:
    return policy.claude_directory() / "settings.json"


def read_settings() -> Document:
    return _parse(_text())


def read_record() -> Record | None:
    try:
        return Record.model_validate_json(_record_path().read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{_record_path()} is damaged, or from a newer agentvm",
            "delete it, and restore the settings from the backup beside it",
        ) from None


def plan_hardening() -> Plan:
    text, wanted = _text(), profile.settings()
    document, record = _parse(text), read_record() or Record(original=text)
    if json_merge.find(document, ("permissions", "defaultMode")) in _ASKING_MODES:
        del wanted["permissions"]["defaultMode"]
    # What an earlier profile had and this one lacks, such as a hook at agentvm's old path.
    stale = [
        c for c in record.changes if c.kind == "appended" and c.value not in (json_merge.find(wanted, c.keys) or [])
    ]
    json_merge.revert(document, stale)
    try:
        new = json_merge.merge(document, wanted)
    except json_merge.MismatchError as error:
        _refuse(str(error))
    changes = [change for change in record.changes if change not in stale and change not in new] + new
    after = text if document == _parse(text) and not new else json_text.rewritten(text or "", document)
    return Plan(settings_path(), text, after, Record(original=record.original, changes=changes))


def plan_undoing() -> Plan:
    text = _text()
    document, record = _parse(text), read_record()
    if not record or text is None:
        return Plan(settings_path(), text, text, None)
    json_merge.revert(document, sorted(record.changes, key=lambda change: (change.kind != "made", len(change.keys))))
    untouched = document == _parse(record.original)
    return Plan(
        settings_path(), text, record.original if untouched else json_text.rewritten(text or "", document), None
    )


def apply(plan: Plan) -> Path | None:
    """Returns the backup, if there was a file to change."""
    if _text() != plan.before:
        raise FailedError(f"{plan.path} changed meanwhile, and was left alone", "run the command again")
    changes, target, backup = plan.after != plan.before, plan.path.resolve(), None  # A link stays a link.
    if changes and target.exists() and not os.access(target.parent, os.W_OK):  # As with Nix's home-manager.
        raise InputError(
            f"{target} cannot be replaced", "add what `agentvm harden --print-managed` prints to its source"
        )
    if changes and plan.before is not None:
        names = (plan.path.with_name(f"settings.json.agentvm-backup-{number}") for number in itertools.count(1))
        files.write(backup := next(name for name in names if not name.exists()), plan.before, 0o600)
    if changes and plan.record:  # First, so that whatever is changed can be undone.
        files.write(_record_path(), plan.record.model_dump_json(indent=2) + "\n", 0o600)
    if changes and plan.after is None:
        target.unlink()
    elif changes and plan.after is not None:
        files.write(target, plan.after, stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600)
    if not plan.record:
        _record_path().unlink(missing_ok=True)
    return backup


def _record_path() -> Path:
    return policy.claude_directory() / policy.HARDEN_RECORD


def _text() -> str | None:
    try:
        return settings_path().read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        _refuse("it is not UTF-8")
    except OSError as error:
        _refuse(f"it cannot be read ({error.strerror})")


def _parse(text: str | None) -> Document:
    def unique(pairs: list[tuple[str, Any]]) -> Document:
        keys = [key for key, _ in pairs]
        if twice := [key for key in keys if keys.count(key) > 1]:
            _refuse(f"it has the key {twice[0]!r} twice")
        return dict(pairs)

    try:
        document = json.loads(
            (text or "").removeprefix("\ufeff").rstrip() or "{}",
            object_pairs_hook=unique,
            parse_constant=lambda name: _refuse(f"{name} is not JSON"),
        )
    except json.JSONDecodeError as error:
        _refuse(f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg})")
    return document if isinstance(document, dict) else _refuse("it is not a JSON object")


def _refuse(cause: str) -> NoReturn:
    raise InputError(
        f"{settings_path()} was left alone: {cause}",
        "mend it, since Claude Code may be ignoring all of it; JSON has no comments or trailing commas",
    ) from None

"""Adds the guardrails to the user's own Claude Code settings for `harden --user`, and removes them again."""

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
from agentvm.guardrails import json_edit, profile
from agentvm.guardrails.json_edit import Document, JsonChange


class HardenRecord(BaseModel):
    """A record of the changes that `harden` has made, stored beside the settings file so that they can be undone."""

    version: Literal[1] = 1
    original: str | None  # This is the file's text before the first change, or None if there was no file.
    changes: list[JsonChange] = []


@dataclass(frozen=True)
class Plan:
    path: Path
    before: str | None
    after: str | None
    record: HardenRecord | None

    @property
    def diff(self) -> str:
        return diff(self.path, self.before, self.after)


def diff(path: Path, before: str | None, after: str | None) -> str:
    old, new = ((text or "").splitlines() for text in (before, after))
    return "\n".join(difflib.unified_diff(old, new, str(path), str(path), lineterm=""))


def settings_path() -> Path:
    return policy.claude_directory() / "settings.json"


def read_record() -> HardenRecord | None:
    try:
        return HardenRecord.model_validate_json(_record_path().read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        fix = "delete it, and restore settings.json from the settings.json.agentvm-backup file beside it"
        raise InputError(f"{_record_path()} is damaged, or from a newer agentvm", fix) from None


def own_settings() -> Document:
    """Return the user's settings, without what `harden` has added to them."""
    return parse_settings(plan_undo().after)


def plan_hardening() -> Plan:
    text, wanted = _read_settings_text(), profile.settings()
    document, record = parse_settings(text), read_record() or HardenRecord(original=text)
    if json_edit.get_nested(document, ("permissions", "defaultMode")) in profile.SAFE_PERMISSION_MODES:
        del wanted["permissions"]["defaultMode"]
    # Remove list items that an earlier run added and that are no longer wanted, such as a hook at agentvm's old path.
    appended = [change for change in record.changes if change.kind == "appended"]
    stale = [change for change in appended if change.value not in (json_edit.get_nested(wanted, change.keys) or [])]
    json_edit.revert(document, stale)
    try:
        new = json_edit.merge(document, wanted)
    except json_edit.MismatchError as error:
        _refuse_settings(str(error), "correct or remove that setting")
    changes = [change for change in record.changes if change not in stale and change not in new] + new
    after = text if document == parse_settings(text) and not new else json_edit.rewrite(text or "", document)
    return Plan(settings_path(), text, after, HardenRecord(original=record.original, changes=changes))


def plan_undo() -> Plan:
    text = _read_settings_text()
    if not (record := read_record()) or text is None:
        return Plan(settings_path(), text, text, None)
    document = parse_settings(text)
    json_edit.revert(document, sorted(record.changes, key=lambda change: (change.kind != "made", len(change.keys))))
    after = record.original if document == parse_settings(record.original) else json_edit.rewrite(text, document)
    return Plan(settings_path(), text, after, None)


def apply(plan: Plan) -> Path | None:
    """Write the planned settings. Return the path of the old file's backup, or None if no existing file was changed."""
    if _read_settings_text() != plan.before:
        raise FailedError(f"another program changed {plan.path}, so nothing was written", "run the command again")
    backup = None
    if plan.after != plan.before:
        target = plan.path.resolve()  # If the settings file is a link, write to its target and keep the link.
        if target.exists() and not os.access(target.parent, os.W_OK):  # As with a file in Nix's read-only store.
            fix = "run `agentvm harden` without --user, which leaves that file alone"
            raise InputError(f"{target} is in a read-only directory", fix)
        if plan.before is not None:
            backup = back_up(plan.path.name, plan.before)
        if plan.record:  # Save the undo record before the settings, so that an interrupted run can be undone.
            files.write(_record_path(), plan.record.model_dump_json(indent=2) + "\n", 0o600)
        if plan.after is None:
            target.unlink()
        else:
            files.write(target, plan.after, stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600)
    if not plan.record:
        _record_path().unlink(missing_ok=True)
    return backup


def back_up(name: str, text: str) -> Path:
    """Save a file's text under a new name in Claude Code's directory."""
    paths = (policy.claude_directory() / f"{name}.agentvm-backup-{number}" for number in itertools.count(1))
    files.write(backup := next(path for path in paths if not path.exists()), text, 0o600)
    return backup


def _record_path() -> Path:
    return policy.claude_directory() / policy.HARDEN_RECORD


def _read_settings_text() -> str | None:
    """Return the settings file's exact text, including any byte order mark, or None if the file does not exist."""
    try:
        content = settings_path().read_bytes()
        if not (encoding := json.detect_encoding(content)).startswith("utf-8"):
            _refuse_settings(f"its encoding is {encoding.upper()}", "save it as UTF-8")
        return content.decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        _refuse_settings("it is not valid UTF-8", "save it as UTF-8")
    except OSError as error:
        _refuse_settings(f"it cannot be read ({error.strerror})", "make it a file that you can read")


def parse_settings(text: str | None) -> Document:
    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Document:
        keys = [key for key, _ in pairs]
        if duplicates := [key for key in keys if keys.count(key) > 1]:
            _refuse_settings(f"it has the key {duplicates[0]!r} twice", "remove one of the two")
        return dict(pairs)

    try:
        document = json.loads(
            (text or "").encode().decode("utf-8-sig").rstrip() or "{}",
            object_pairs_hook=reject_duplicate_keys,
            parse_constant=lambda name: _refuse_settings(f"{name} is not valid JSON", "replace that value"),
        )
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
        _refuse_settings(cause, "correct that line (JSON allows no comments or trailing commas)")
    if not isinstance(document, dict):
        _refuse_settings("it is not a JSON object", "put the settings between { and }")
    return document


def _refuse_settings(cause: str, fix: str) -> NoReturn:
    fix += "; until then, Claude Code may be ignoring the whole file"
    raise InputError(f"{settings_path()} was not changed: {cause}", fix) from None

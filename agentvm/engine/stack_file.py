"""Preserving a stack file's formatting, which Pulumi destroys: to add one key, it sorts all keys and drops anchors."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentvm import files
from agentvm.errors import InputError
from agentvm.project import edit, shared_settings, yaml_text
from agentvm.project.edit import Edit
from agentvm.project.layout import StackFiles, load_stack
from agentvm.project.registry import SALT
from agentvm.spec import parse_stack
from agentvm.spec.document import read_yaml, require_room

_ENCRYPTION_KEYS = ("encryptionsalt", "encryptedkey", "secretsprovider")


def read(stack: StackFiles) -> dict[str, Any]:
    """Return the stack file's top-level mapping, without validating its settings."""
    try:
        document = read_yaml(stack.file.read_bytes())
    except InputError as error:
        raise InputError(f"{stack.file.name}: {error.cause}", error.fix) from None
    return document if isinstance(document, dict) else {}


def encrypted_values(stack: StackFiles) -> dict[str, str]:
    """Return the ciphertext of each encrypted setting, by key."""
    config = read(stack).get("config") or {}
    return {key: str(value["secure"]) for key, value in config.items() if isinstance(value, dict) and "secure" in value}


@contextmanager
def preserve_formatting(stack: StackFiles) -> Iterator[None]:
    """Undo the reformatting that Pulumi does when it adds `encryptionsalt` to a new stack's file. The salt is kept."""
    backup = stack.private("as-typed.yaml")
    with suppress(InputError):
        # A killed command leaves its backup behind. Restore that backup unless the user has changed settings since.
        typed = backup.read_bytes() if backup.exists() else None
        if typed and parse_stack(shared_settings.of_stack(stack.file, typed)) == load_stack(stack.file):
            _restore(stack, typed)
    original = stack.file.read_bytes()
    is_new = read(stack).keys().isdisjoint(_ENCRYPTION_KEYS)
    if is_new:
        files.write(backup, original)
    try:
        yield
    finally:
        with suppress(InputError):  # If the salt cannot be inserted into the user's text, Pulumi's version stays.
            if is_new:
                _restore(stack, original)
        backup.unlink(missing_ok=True)


@contextmanager
def copy_for_setting(stack: StackFiles, key: str) -> Iterator[Path]:
    """Yield a copy of the stack file for `pulumi config set` to rewrite, then copy only `key` into the real file."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(stack.file, copy := Path(scratch, stack.file.name))
        yield copy
        rewritten = read_yaml(copy.read_bytes())
    before = stack.file.read_bytes()
    after = edit.with_value(stack, before, ("config", key), rewritten["config"][key])
    require_room(read_yaml(after)["config"])
    Edit(stack.file, before, _with_encryption_keys(stack, after, rewritten)).apply()


def remove_setting(stack: StackFiles, key: str) -> None:
    before = stack.file.read_bytes()
    if (after := yaml_text.without_key(before, ("config", key))) is None:
        raise InputError(
            f"{stack.file.name}: {key} cannot be removed without rewriting other lines", "delete it by hand"
        )
    Edit(stack.file, before, after).apply()


def drop_unused_salt(path: Path) -> None:
    """Delete the salt from a stack file that has no secrets, so that the file no longer needs a passphrase."""
    if not re.search(rb"\bsecure\b", content := path.read_bytes()):
        Edit(path, content, SALT.sub(b"", content)).apply()


def _restore(stack: StackFiles, original: bytes) -> None:
    """If Pulumi has added encryption keys to the stack file, replace the file with `original` plus those keys."""
    if (restored := _with_encryption_keys(stack, original, read(stack))) != original:
        Edit(stack.file, stack.file.read_bytes(), restored).apply()


def _with_encryption_keys(stack: StackFiles, content: bytes, source: dict[str, Any]) -> bytes:
    for key in _ENCRYPTION_KEYS:
        if key in source:
            content = edit.with_value(stack, content, [key], source[key])
    return content

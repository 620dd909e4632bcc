"""To add a new stack's salt, Pulumi writes the whole file again: sorted, and without its anchors. This undoes that."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import files
from agentvm.errors import InputError
from agentvm.project import yaml_text
from agentvm.project.layout import StackFiles, load_stack
from agentvm.project.registry import SALT
from agentvm.spec.document import read_yaml

_SECRETS_KEYS = re.compile(rb"^(encryptionsalt|encryptedkey|secretsprovider): (.*)", re.MULTILINE)


@contextmanager
def kept_as_typed(stack: StackFiles) -> Iterator[None]:
    """Afterwards the file has the salt and is otherwise as it was. After a kill, the next use sees to that."""
    copy = stack.private("as-typed.yaml")
    if copy.exists() and _says_the_same(copy, stack.file):
        _restore(stack, copy.read_bytes())
    if not _SECRETS_KEYS.search(typed := stack.file.read_bytes()):
        files.write(copy, typed)
    try:
        yield
    finally:
        _restore(stack, typed)
        copy.unlink(missing_ok=True)


def drop_unneeded(stack_file: Path) -> None:
    """With no secrets and no salt, the file is as it was typed, and needs no passphrase."""
    content = stack_file.read_bytes()
    if not re.search(rb"\bsecure\b", content) and SALT.search(content):
        files.write(stack_file.resolve(), SALT.sub(b"", content), stack_file.stat().st_mode & 0o777)


def _says_the_same(one: Path, other: Path) -> bool:
    try:
        return load_stack(one) == load_stack(other)
    except InputError:
        return False


def _restore(stack: StackFiles, typed: bytes) -> None:
    added = [] if _SECRETS_KEYS.search(typed) else _SECRETS_KEYS.findall(stack.file.read_bytes())
    content: bytes | None = typed
    for name, value in added:
        content = content and yaml_text.with_value(content, [name.decode()], read_yaml(value))
    if added and content:
        files.write(stack.file.resolve(), content, stack.file.stat().st_mode & 0o777)

"""To add a new stack's salt, Pulumi writes the whole file again: sorted, and without its anchors. This undoes that."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import files
from agentvm.errors import InputError
from agentvm.project.layout import StackFiles, load_stack

_SECRETS_KEYS = re.compile(rb"^(?:encryptionsalt|encryptedkey|secretsprovider): .*", re.MULTILINE)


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


def _says_the_same(one: Path, other: Path) -> bool:
    try:
        return load_stack(one) == load_stack(other)
    except InputError:
        return False


def _restore(stack: StackFiles, typed: bytes) -> None:
    added = [] if _SECRETS_KEYS.search(typed) else _SECRETS_KEYS.findall(stack.file.read_bytes())
    # Lines can be added only to a file in block style.
    if added and re.search(rb"^config:", typed.removeprefix(codecs.BOM_UTF8), re.MULTILINE):
        newline = b"\r\n" if b"\r\n" in typed else b"\n"
        content = newline.join([typed.rstrip(), *(line.rstrip() for line in added), b""])
        files.write(stack.file.resolve(), content, stack.file.stat().st_mode & 0o777)

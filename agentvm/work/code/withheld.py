"""Keep uncommitted files that look like credentials out of a push. It cannot know every secret."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from agentvm import credentials
from agentvm.errors import InputError
from agentvm.text import escaped
from agentvm.work.code.repository import Repository, as_input

# Beyond what `credentials` knows. Those are refused outright where they are met, and these are only likely.
_NAMES = {
    "a file of secret variables": "*.env *.tfvars *.tfvars.json",
    "a key's file": "*.key *.pem *.p8 *.keystore *.keytab *.ovpn",
    "Terraform's state": "*.tfstate *.tfstate.*",
    "a file of secrets": "credentials credentials.json credentials.y*ml credentials.toml secrets.json secrets.y*ml"
    " secrets.toml .secrets *.secret client_secret*.json kubeconfig *.kubeconfig .htpasswd passphrase",
}
_ASSIGNED = re.compile(
    rb"(secret|token|passw(or)?d|api_?key)\w{0,20}[\"']?[ \t]{0,9}[=:][ \t]{0,9}[\"']?(?=[a-z+/]{0,99}\d)[a-z0-9+/]{24}"
    rb"|://[\w.%+-]{0,100}:[\w.%+=~-]{12,300}@"
)
_KEY_HEADING = re.compile(rb"-----BEGIN |PuTTY-User-Key-File")
_START_OF_A_BINARY = 1 << 20
_NO_BLOB = ("000000", "160000")  # The modes of a deleted file and of a submodule.


@dataclass(frozen=True)
class _Change:
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    path: str


def withhold(staging: Repository, send: Sequence[str]) -> dict[str, str]:
    """Put each such file in the index of `staging` back as HEAD has it, but for those to `send`.

    Returns what each seems to be, by its path.
    """
    base = staging.head() or staging.empty_tree()
    changes = _changes(staging, base)
    asked = {_changed_path(staging.root, typed, changes) for typed in send}
    # What HEAD has, under any name, goes with it anyway.
    public = {entry.split()[2] for entry in staging.text("ls-tree", "-r", "-z", base).split("\0") if entry}
    changes = [change for change in changes if change.blob not in public and change.path not in asked]
    reasons = {change: _by_name(PurePosixPath(change.path)) for change in changes}
    empty = staging.text("hash-object", "--stdin")
    named = {change.blob: change.path for change in changes if reasons[change] and change.blob != empty}
    others = [change for change in changes if not reasons[change]]
    for change, content in zip(others, _contents(staging, [change.blob for change in others]), strict=True):
        if change.blob in named:
            reasons[change] = f"the same as {shown(named[change.blob])}"
        elif _by_content(content):
            reasons[change] = _by_content(_added(staging, change, content))
    held = {change: reason for change, reason in reasons.items() if reason}
    entries = "".join(f"{change.old_mode} {change.old_blob}\t{change.path}\0" for change in held)
    staging.stream(("update-index", "-z", "--index-info"), os.fsencode(entries), io.BytesIO())
    return {change.path: reason for change, reason in held.items()}


def shown(path: str) -> str:
    return escaped(os.fsencode(path))


def _changes(staging: Repository, base: str) -> list[_Change]:
    words = staging.text("diff-index", "--cached", "--no-renames", "--no-abbrev", "-z", base, "--").split("\0")[:-1]
    changes = []
    for entry, path in zip(words[::2], words[1::2], strict=True):
        old_mode, mode, old_blob, blob, _ = entry.removeprefix(":").split()
        if mode not in _NO_BLOB:
            changes.append(_Change(old_mode, mode, old_blob, blob, path))
    return changes


def _changed_path(root: Path, typed: str, changes: list[_Change]) -> str:
    whole = root / typed
    path = os.path.relpath(whole.parent.resolve() / whole.name, root)
    if not any(change.path == path for change in changes):
        raise InputError(
            f"--send: {shown(typed)} is not an uncommitted file of {root}",
            "name one file, from the top of the repository; a file that git ignores is never sent",
        )
    return path


def _by_name(path: PurePosixPath) -> str | None:
    name = path.name.lower()
    likely = (kind for kind, patterns in _NAMES.items() if any(fnmatchcase(name, each) for each in patterns.split()))
    return credentials.by_name(path) or next(likely, None)


def _by_content(content: bytes) -> str | None:
    if known := credentials.by_content(content):
        return known
    if found := _ASSIGNED.search(content.lower()):
        line = content.count(b"\n", 0, found.start()) + 1
        return f"a password or a token on line {line}"
    return None


def _added(staging: Repository, change: _Change, content: bytes) -> bytes:
    """With the lines that are committed left blank, so that a test's made-up key does not hold back every edit."""
    if change.old_mode in _NO_BLOB:
        return content
    (old,) = _contents(staging, [change.old_blob])
    committed = {line for line in old.split(b"\n") if not _KEY_HEADING.search(line)}
    return b"\n".join(b"" if line in committed else line for line in content.split(b"\n"))


def _contents(staging: Repository, blobs: list[str]) -> Iterator[bytes]:
    """All of a text, and the start of a binary file. Without NULs, UTF-16 reads as ASCII does."""
    with tempfile.TemporaryFile() as batch:
        staging.stream(("cat-file", "--batch"), as_input(blobs), batch, limit=sys.maxsize)
        batch.seek(0)
        for _ in blobs:
            size = int(batch.readline().split()[2])
            end = batch.tell() + size
            start = batch.read(min(size, _START_OF_A_BINARY))
            yield start.replace(b"\0", b"") if b"\0" in start else start + batch.read(size - len(start))
            batch.seek(end + 1)

"""Splits a run's unified diff into files and numbered lines, and keeps what fits on the page."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from agentvm.errors import AgentvmError
from agentvm.text import escaped
from agentvm.work.code.summary import FileChange, Summary, review_reason
from agentvm.work.page import text
from agentvm.work.review.changes import Patch, patch, submodule_work
from agentvm.work.runs.record import Record

_MAX_PATCH_BYTES = 4 << 20
_MAX_FILES = 1000
_MAX_LINE_LENGTH = 1000
_FILE_MARKUP_BYTES, _LINE_MARKUP_BYTES = 500, 70
# Every line of content has a prefix, so a file's content cannot pass for this header.
_FILE_HEADER = "\ndiff --git "
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_NEW_NAME = re.compile(r"^(?:rename|copy) to (.*)", re.MULTILINE)
_REMARK = re.compile(r"^(?:new file|deleted file|new mode \d+|(?:rename|copy) from .*|Binary)", re.MULTILINE)
_KINDS = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True)
class Line:
    kind: str
    text: str
    old: int | None = None
    new: int | None = None
    is_cut: bool = False


@dataclass
class File:
    path: str
    remark: str  # What git's header says of it, such as "new file".
    flag: str | None
    added: int
    removed: int
    lines: list[Line] = field(default_factory=list)
    is_cut: bool = False


@dataclass
class Diff:
    files: list[File] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    is_cut: bool = False  # Whether any file, line or part of a line is left out.
    is_counted: bool = True  # Whether `added` and `removed` count the whole diff.
    problem: str = ""  # Why there is no diff to show.


def covered_work(record: Record) -> list[Summary]:
    """Return the refs that the diff covers: the main work, and that of each submodule."""
    return [*filter(None, [record.main_work]), *submodule_work(record)]


def recorded_files(record: Record) -> list[FileChange]:
    """Return the files that the record lists for those refs, by their paths from the top repository."""
    return [
        replace(change, path=f"{work.submodule}/{change.path}") if work.submodule else change
        for work in covered_work(record)
        for change in work.files
    ]


def load(record: Record, room: int) -> Diff | None:
    """Return the diff of a run's work, or None if no work came back."""
    if not covered_work(record):
        return None
    try:
        found = patch(record, limit=_MAX_PATCH_BYTES)
    except AgentvmError as error:
        return Diff(problem=f"{error.cause}; {error.fix}")
    except OSError as error:
        return Diff(problem=f"{record.checkout.repository}: {error.strerror}")
    return _split(found, {change.path: change.flag for change in recorded_files(record)}, room)


def _split(found: Patch, flags: Mapping[str, str | None], room: int) -> Diff:
    """Return the files of a unified diff, with the flagged ones first."""
    texts = f"\n{found.text}".split(_FILE_HEADER, _MAX_FILES + 1)[1:]
    parts = [_file_and_hunks(part, flags) for part in texts[:_MAX_FILES]]
    if found.is_cut and parts and len(parts) == len(texts):
        parts[-1][0].is_cut = True
    diff = Diff(added=sum(file.added for file, _ in parts), removed=sum(file.removed for file, _ in parts))
    diff.is_counted = not found.is_cut and len(parts) == len(texts)
    parts.sort(key=lambda part: not part[0].flag)
    kept = text.fit(parts, room // 2, lambda part: _heading_size(part[0]))
    diff.files = [file for file, _ in kept]
    room -= sum(map(_heading_size, diff.files))
    # Short files go first and leave what they do not use, so that one lock file cannot crowd out the rest.
    for done, (file, hunks) in enumerate(sorted(kept, key=lambda part: len(part[1]))):
        file.lines = text.fit(_lines(hunks), room // (len(kept) - done), _line_size)
        file.is_cut |= len(file.lines) < hunks.count("\n")
        room -= sum(map(_line_size, file.lines))
    has_cut_file = any(file.is_cut or any(line.is_cut for line in file.lines) for file in diff.files)
    diff.is_cut = has_cut_file or len(kept) < len(parts) or not diff.is_counted
    return diff


def _file_and_hunks(part: str, flags: Mapping[str, str | None]) -> tuple[File, str]:
    header, mark, rest = part.rstrip("\n").partition("\n@@ ")
    hunks = f"@@ {rest}\n" if mark else ""
    path, remark = _path(header), ", ".join(_REMARK.findall(header)).replace("Binary", "binary", 1)
    # The record may spell a name differently, as it masks secrets, and a file must not lose its flag by that.
    flag = flags.get(path) or review_reason(path, mode="")
    return File(path, remark[:400], flag, hunks.count("\n+"), hunks.count("\n-")), hunks


def _path(header: str) -> str:
    """Return the file's name, spelled as the record spells it."""
    if renamed := _NEW_NAME.search(header):
        return escaped(_unquoted(renamed[1]))
    # The header names the file twice, and a name may hold spaces, so only the middle tells where the second begins.
    names = header.partition("\n")[0]
    return escaped(_unquoted(names[len(names) // 2 + 1 :]).removeprefix(b"b/"))


def _unquoted(name: str) -> bytes:
    """Undo the C-style quoting that git gives to unusual names."""
    if not name.startswith('"'):
        return name.encode()
    try:
        return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1")
    except UnicodeError:  # The name also has invisible characters, which the diff has already spelled out.
        return name[1:-1].encode()


def _lines(hunks: str) -> Iterator[Line]:
    old = new = 0
    for whole in io.StringIO(hunks, newline="\n"):
        line = whole.removesuffix("\n")
        shown, is_cut, kind = line[:_MAX_LINE_LENGTH], len(line) > _MAX_LINE_LENGTH, _KINDS.get(line[:1])
        if start := _HUNK.match(line):
            old, new = int(start[1]), int(start[2])
        if not kind:
            yield Line("hunk", shown, is_cut=is_cut)
            continue
        yield Line(kind, shown, None if kind == "added" else old, None if kind == "removed" else new, is_cut)
        old, new = old + (kind != "added"), new + (kind != "removed")


def _heading_size(file: File) -> int:
    return _FILE_MARKUP_BYTES + text.size(file.path + file.remark)


def _line_size(line: Line) -> int:
    return _LINE_MARKUP_BYTES + text.size(line.text)

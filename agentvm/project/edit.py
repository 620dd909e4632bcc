"""Editing the user's files. An edit changes only its own lines, and never overwrites the user's concurrent changes."""

import difflib
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from agentvm import files, process, progress
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.policy import format_network
from agentvm.project import shared_settings, yaml_text
from agentvm.project.layout import StackFiles
from agentvm.spec import parse_stack, read_settings


@dataclass(frozen=True)
class Edit:
    """A change to one file. `before` is None if the file does not exist yet."""

    path: Path
    before: bytes | None
    after: bytes

    def diff(self, root: Path) -> str:
        name = self.path.relative_to(root).as_posix()
        old, new = ((text or b"").decode(errors="replace").splitlines() for text in (self.before, self.after))
        return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm=""))

    def apply(self) -> None:
        if self._read() != self.before:
            raise FailedError(f"{self.path} changed meanwhile, and was left alone", "run the command again")
        if self.after != self.before:
            self._write(self.after)

    def undo(self) -> None:
        """Revert this change, keeping any edits that the user has made to the file since."""
        current = self._read()
        if current in (self.before, None):
            return
        if current == self.after and self.before is None:
            self.path.unlink()
            return
        reverted = self.before if current == self.after else self._revert_by_merge()
        if reverted is None:
            progress.say(f"warning: {self.path} was edited meanwhile, so it keeps this command's change too")
        else:
            self._write(reverted)

    def _revert_by_merge(self) -> bytes | None:
        """Return the current content with only this change reverted, or None if later edits conflict with it."""
        with tempfile.TemporaryDirectory() as scratch, suppress(AgentvmError):
            versions = {Path(scratch, "after"): self.after, Path(scratch, "before"): self.before or b""}
            for version, content in versions.items():
                version.write_bytes(content)
            command: process.Command = ["git", "merge-file", "--stdout", self.path.absolute(), *versions]
            return process.run(command, cwd=Path(scratch)).stdout
        return None

    def _read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def _write(self, content: bytes) -> None:
        mode = stat.S_IMODE(self.path.stat().st_mode) if self.path.exists() else 0o644
        files.write(self.path.resolve(), content, mode)


def set_key(stack: StackFiles, path: Sequence[str], value: object) -> Edit:
    """Set one key in the stack file, such as ("host", "uplink"). Raise instead if the stack would become invalid."""
    stack.load()
    before = stack.file.read_bytes()
    after = with_value(stack, before, ("config", f"agentvm:{path[0]}", *path[1:]), value)
    parse_stack(settings := shared_settings.of_stack(stack.file, after), stack.held_slots())
    if shared := shared_settings.named_by(stack.file):
        if settings == shared_settings.of_stack(stack.file, before):
            after = before  # A copy of the shared value would keep later edits to that from reaching this stack.
        elif _has_key(shared_settings.read(shared), path) and not _has_key(read_settings(before), path):
            progress.say(f"{stack.name} gets its own {'.'.join(path)}, and no longer follows the one in {shared.name}.")
    (edit := Edit(stack.file, before, after)).apply()
    return edit


def _has_key(settings: object, path: Sequence[str]) -> bool:
    return not path or (isinstance(settings, dict) and path[0] in settings and _has_key(settings[path[0]], path[1:]))


def set_ranges(stack: StackFiles, path: tuple[str, str], ranges: Sequence[IPv4Network]) -> Edit:
    """Set a list of address ranges in the stack file. Ranges already there keep the user's spelling and comments."""
    written = shared_settings.of_stack(stack.file)[path[0]].get(path[1])
    kept = written if isinstance(written, list) else []
    return set_key(stack, path, [str(entry) if str(entry) in kept else format_network(entry) for entry in ranges])


def with_value(stack: StackFiles, content: bytes, path: Sequence[str], value: object) -> bytes:
    """Return the stack file's `content` with one key set. `path` is the full path, such as ("config", key)."""
    if (edited := yaml_text.with_value(content, path, value)) is None:
        raise InputError(
            f"{stack.file.name}: {'.'.join(path)} cannot be set without rewriting other lines",
            "write it as a plain `key: value` on a line of its own, and try again",
        )
    return edited


@contextmanager
def undone_on_failure(edit: Edit) -> Iterator[None]:
    try:
        yield
    except BaseException:
        edit.undo()
        raise

"""Changes to a user's files that touch only their own lines, and never undo what the user has written meanwhile."""

import difflib
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from agentvm import files, process, progress
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.policy import spell
from agentvm.project import yaml_text
from agentvm.project.layout import StackFiles
from agentvm.spec import parse_stack, read_settings
from agentvm.spec.document import read_yaml


@dataclass(frozen=True)
class Edit:
    path: Path
    before: bytes | None
    after: bytes

    def diff(self, root: Path) -> str:
        name = self.path.relative_to(root).as_posix()
        old, new = ((text or b"").decode(errors="replace").splitlines() for text in (self.before, self.after))
        return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm=""))

    def apply(self) -> None:
        if self._now() != self.before:
            raise FailedError(f"{self.path} changed meanwhile, and was left alone", "run the command again")
        if self.after != self.before:
            self._write(self.after)

    def undo(self) -> None:
        if (now := self._now()) in (self.before, None):
            return
        if now == self.after and self.before is None:
            self.path.unlink()
        elif (undone := self.before if now == self.after else self._merged()) is not None:
            self._write(undone)
        else:
            progress.say(f"warning: {self.path} was edited meanwhile, so it keeps this command's change too")

    def _merged(self) -> bytes | None:
        """Return the file without this change and with those made since, unless they are to the same lines."""
        with tempfile.TemporaryDirectory() as scratch, suppress(AgentvmError):
            sides = {Path(scratch, "after"): self.after, Path(scratch, "before"): self.before or b""}
            for side, content in sides.items():
                side.write_bytes(content)
            return process.run(
                ["git", "merge-file", "--stdout", self.path.absolute(), *sides], cwd=Path(scratch)
            ).stdout
        return None

    def _now(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def _write(self, content: bytes) -> None:
        mode = stat.S_IMODE(self.path.stat().st_mode) if self.path.exists() else 0o644
        files.write(self.path.resolve(), content, mode)


def set_key(stack: StackFiles, path: Sequence[str], value: object) -> Edit:
    """Set one key, such as ("host", "uplink"). A change that would spoil the stack is not written."""
    stack.load()
    before = stack.file.read_bytes()
    after = _with_value(stack, before, ("config", f"agentvm:{path[0]}", *path[1:]), value)
    parse_stack(read_settings(after), stack.held_slots())
    (edit := Edit(stack.file, before, after)).apply()
    return edit


def set_ranges(stack: StackFiles, path: tuple[str, str], ranges: Sequence[IPv4Network]) -> Edit:
    """What stays keeps its spelling, and so its comment."""
    written = read_settings(stack.file.read_bytes())[path[0]].get(path[1])
    kept = written if isinstance(written, list) else []
    return set_key(stack, path, [str(entry) if str(entry) in kept else spell(entry) for entry in ranges])


@contextmanager
def key_set_in_copy(stack: StackFiles, key: str) -> Iterator[Path]:
    """Yield a copy of the stack file for `pulumi config set`, which rewrites all of it. Only `key` is taken over."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(stack.file, copy := Path(scratch, stack.file.name))
        yield copy
        written = read_yaml(copy.read_bytes())
    after = _with_value(stack, before := stack.file.read_bytes(), ("config", key), written["config"][key])
    for name in ("encryptionsalt", "encryptedkey", "secretsprovider"):  # What decrypts it, if the file had none.
        if name in written:
            after = _with_value(stack, after, [name], written[name])
    Edit(stack.file, before, after).apply()


def _with_value(stack: StackFiles, content: bytes, path: Sequence[str], value: object) -> bytes:
    """`path` starts at the top of the file."""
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

"""The user's own repository, through plumbing alone: no hook runs, and nothing is fetched."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from agentvm import process
from agentvm.errors import FailedError, InputError
from agentvm.text import tail

TIMEOUT = 1800

_LONGEST_LISTING = 128 << 20
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "i18n.commitEncoding=UTF-8")
_SEALED = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_OPTIONAL_LOCKS": "0"}
_INHERITED = ("GIT_CONFIG_", "GIT_EXEC_PATH")


@dataclass(frozen=True)
class Repository:
    root: Path
    variables: process.Variables = field(default_factory=dict)

    @classmethod
    def find(cls, path: Path) -> "Repository":
        """The repository whose work tree has `path`, or the bare one that it is."""
        try:
            return cls(cls(path)._path("--git-dir" if cls(path).is_bare else "--show-toplevel"))
        except FailedError as error:
            raise InputError(f"{path}: {error.cause}", "name a directory in a git work tree") from None

    @property
    def store(self) -> Path:
        """The git directory, which all of a repository's work trees share."""
        return self._path("--git-common-dir")

    @property
    def is_bare(self) -> bool:
        return self.text("rev-parse", "--is-bare-repository") == "true"

    def git_path(self, name: str) -> Path:
        return self._path("--git-path", name)

    def head(self) -> str:
        """Empty before the first commit."""
        return self.text("rev-parse", "--quiet", "--verify", "HEAD^{commit}", may_miss=True)

    def branch(self) -> str:
        """Empty when HEAD is detached."""
        return self.text("symbolic-ref", "--quiet", "HEAD", may_miss=True).removeprefix("refs/heads/")

    def empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    def commits_among(self, ids: Iterable[str]) -> set[str]:
        found = self.text("cat-file", "--batch-check=%(objecttype) %(objectname)", lines=ids).splitlines()
        return {line.removeprefix("commit ") for line in found if line.startswith("commit ")}

    @contextmanager
    def staging(self) -> Iterator["Repository"]:
        """The same repository with a scratch index, to which all of the work tree has been added."""
        with tempfile.TemporaryDirectory() as scratch:
            if (index := self.git_path("index")).exists():
                shutil.copy2(index, Path(scratch, "index"))
            aside = self.using(GIT_INDEX_FILE=f"{scratch}/index")
            aside.read("add", "--all")
            yield aside

    def commit_index(self) -> str:
        """The index as a commit on no branch, or empty if it has no changes."""
        tree = self.text("write-tree")
        if head := self.head():
            committed, time = self.text("rev-list", "-1", "--no-commit-header", "--format=%T %ct", head).split()
        else:
            committed, time = self.empty_tree(), "0"
        if tree == committed:
            return ""
        # As in cloud-init/code/snapshot.sh, so that the same work has the same id on both sides.
        person = {"NAME": "agentvm", "EMAIL": "agentvm@invalid", "DATE": f"@{time} +0000"}
        signed = self.using(**{f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person})
        return signed.text(
            "commit-tree", "--no-gpg-sign", *(["-p", head] if head else []), "-m", "Uncommitted work", tree
        )

    def using(self, **variables: str | None) -> "Repository":
        return replace(self, variables={**self.variables, **variables})

    def text(self, *arguments: str, lines: Iterable[str] = (), may_miss: bool = False) -> str:
        return os.fsdecode(self.read(*arguments, lines=lines, may_miss=may_miss)).removesuffix("\n")

    def read(self, *arguments: str, lines: Iterable[str] = (), may_miss: bool = False) -> bytes:
        self.stream(arguments, as_input(lines), sink := io.BytesIO(), may_miss=may_miss)
        return sink.getvalue()

    def stream(
        self,
        arguments: tuple[str, ...],
        source: IO[bytes] | bytes,
        sink: IO[bytes],
        *,
        limit: int = _LONGEST_LISTING,
        may_miss: bool = False,
    ) -> None:
        """With `may_miss`, status 1 is git's way to say that it found nothing."""
        # A git that has called us, from a hook or an alias, has set variables that name its own repository.
        dropped = {name: None for name in os.environ if name.startswith("GIT_") and not name.startswith(_INHERITED)}
        command = ["git", "-C", str(self.root), *(word for each in _SETTINGS for word in ("-c", each)), *arguments]
        env = {**dropped, **_SEALED, **self.variables}
        result = process.bounded(command, source, sink, limit=limit, timeout=TIMEOUT, env=env)
        if result.returncode and not (may_miss and result.returncode == 1):
            raise FailedError(f"git {arguments[0]}: {tail(result.stderr, 2)}", f"mend that in {self.root}")

    def _path(self, *question: str) -> Path:
        return Path(self.text("rev-parse", "--path-format=absolute", *question))


def as_input(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))

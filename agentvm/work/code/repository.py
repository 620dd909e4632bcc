"""Runs git's plumbing commands in the user's repository, in a way that runs no hook and fetches nothing unasked."""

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
PACK_OBJECTS = ("pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout")
# Well-known projects have these harmless flaws in their old history. Every other check applies to a fetch from a URL.
_OLD_FLAWS = (
    "badDate badDateOverflow badEmail badName badTimezone missingEmail missingNameBeforeEmail missingSpaceBeforeDate"
    " missingSpaceBeforeEmail missingTaggerEntry zeroPaddedDate zeroPaddedFilemode"
)
FETCH_CHECKS = ("fetch.fsckObjects=true", *(f"fetch.fsck.{flaw}=ignore" for flaw in _OLD_FLAWS.split()))

_MAX_OUTPUT_BYTES = 128 << 20
_CONFIG = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "i18n.commitEncoding=UTF-8")
_ENV = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_OPTIONAL_LOCKS": "0"}
_KEPT_ENV = ("GIT_CONFIG_", "GIT_EXEC_PATH")
_TRANSPORT_ENV = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_", "GIT_TERMINAL_PROMPT", "GIT_ALLOW_PROTOCOL")


@dataclass(frozen=True)
class Repository:
    root: Path
    variables: process.Variables = field(default_factory=dict)
    settings: tuple[str, ...] = ()

    @classmethod
    def at(cls, store: Path) -> "Repository":
        """Return the repository with this git directory, whether or not its work tree still exists."""
        return cls(store, {"GIT_DIR": ".", "GIT_WORK_TREE": "."})

    @classmethod
    def find(cls, path: Path) -> "Repository":
        """Return the repository whose work tree contains `path`, or the bare repository at `path`."""
        try:
            return cls(cls(path)._resolve_path("--git-dir" if cls(path).is_bare else "--show-toplevel"))
        except FailedError as error:
            raise InputError(f"{path}: {error.cause}", "name a directory in a git work tree") from None

    @property
    def store(self) -> Path:
        """Return the git directory that all of the repository's work trees share."""
        return self._resolve_path("--git-common-dir")

    @property
    def is_bare(self) -> bool:
        return self.text("rev-parse", "--is-bare-repository") == "true"

    def git_path(self, name: str) -> Path:
        return self._resolve_path("--git-path", name)

    def head(self) -> str:
        """Return HEAD's commit id, or "" before the first commit."""
        return self.text("rev-parse", "--quiet", "--verify", "HEAD^{commit}", missing_ok=True)

    def branch(self) -> str:
        """Return the current branch's name, or "" if HEAD is detached."""
        return self.text("symbolic-ref", "--quiet", "HEAD", missing_ok=True).removeprefix("refs/heads/")

    def empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    def commits_among(self, ids: Iterable[str]) -> set[str]:
        found = self.text("cat-file", "--batch-check=%(objecttype) %(objectname)", lines=ids).splitlines()
        return {line.removeprefix("commit ") for line in found if line.startswith("commit ")}

    def commits_and_tags_among(self, ids: Iterable[str]) -> set[str]:
        found = self.text("cat-file", "--batch-check=%(objecttype) %(objectname)", lines=ids).splitlines()
        return {line.split()[1] for line in found if line.startswith(("commit ", "tag "))}

    def object_format(self) -> str:
        return self.text("rev-parse", "--show-object-format")

    def refs(self, *selection: str) -> dict[str, str]:
        """Return the id of each ref that these `git for-each-ref` arguments select."""
        listing = self.text("for-each-ref", "--format=%(refname) %(objectname)", *selection)
        return {ref: target for ref, _, target in (line.partition(" ") for line in listing.split("\n") if line)}

    def committed_config(self, commit: str, name: str) -> dict[str, str]:
        """Return the settings in a committed file such as .gitmodules, or none if it is missing or malformed."""
        try:
            listing = self.text("config", "--no-includes", "--null", "--list", f"--blob={commit}:{name}")
        except FailedError:
            return {}
        return {key: value for key, _, value in (entry.partition("\n") for entry in listing.split("\0"))}

    def online(self, *settings: str) -> "Repository":
        """Return this repository with the user's own means of reaching its remotes, and with these git settings."""
        kept = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT_ENV)}
        return replace(self, settings=settings).with_env(**{"GIT_ALLOW_PROTOCOL": None, **kept})

    @contextmanager
    def staging(self) -> Iterator["Repository"]:
        """Yield this repository with a temporary index, to which the whole work tree has been added."""
        with tempfile.TemporaryDirectory() as scratch:
            if (index := self.git_path("index")).exists():
                shutil.copy2(index, Path(scratch, "index"))
            staged = self.with_env(GIT_INDEX_FILE=f"{scratch}/index")
            staged.read("add", "--all")
            yield staged

    def commit_index(self) -> str:
        """Commit the index without moving any branch, and return the id. Return "" if the index matches HEAD."""
        tree = self.text("write-tree")
        if head := self.head():
            committed, time = self.text("rev-list", "-1", "--no-commit-header", "--format=%T %ct", head).split()
        else:
            committed, time = self.empty_tree(), "0"
        if tree == committed:
            return ""
        # cloud-init/code/snapshot.sh uses this author and date in the guest, so equal changes get equal commit ids.
        person = {"NAME": "agentvm", "EMAIL": "agentvm@invalid", "DATE": f"@{time} +0000"}
        env = {f"GIT_{role}_{key}": person[key] for role in ("AUTHOR", "COMMITTER") for key in person}
        parent = ["-p", head] if head else []
        return self.with_env(**env).text("commit-tree", "--no-gpg-sign", *parent, "-m", "Uncommitted work", tree)

    def is_snapshot(self, commit: str) -> bool:
        """Return whether agentvm made this commit, out of uncommitted changes."""
        described = self.text("rev-list", "-1", "--no-commit-header", "--format=%ae %s", commit)
        return described == "agentvm@invalid Uncommitted work"

    def update_refs(self, commands: list[str]) -> None:
        """Apply `git update-ref` commands in one transaction."""
        if commands:
            self.read("update-ref", "--no-deref", "--stdin", lines=commands)

    def with_env(self, **variables: str | None) -> "Repository":
        return replace(self, variables={**self.variables, **variables})

    def text(self, *arguments: str, lines: Iterable[str] = (), missing_ok: bool = False) -> str:
        """Run git with `lines` as its input, and return its output as text."""
        return os.fsdecode(self.read(*arguments, lines=lines, missing_ok=missing_ok)).removesuffix("\n")

    def read(self, *arguments: str, lines: Iterable[str] = (), missing_ok: bool = False) -> bytes:
        """Run git with `lines` as its input, and return its output as bytes."""
        self.stream(arguments, encode_lines(lines), sink := io.BytesIO(), missing_ok=missing_ok)
        return sink.getvalue()

    def stream(
        self,
        arguments: tuple[str, ...],
        source: IO[bytes] | bytes,
        sink: IO[bytes],
        *,
        limit: int = _MAX_OUTPUT_BYTES,
        missing_ok: bool = False,
    ) -> None:
        """Run git with `source` as stdin and `sink` as stdout. `missing_ok` accepts exit status 1 ("not found")."""
        # If a git hook or alias started agentvm, the inherited GIT_* variables would point at the wrong repository.
        dropped = {name: None for name in os.environ if name.startswith("GIT_") and not name.startswith(_KEPT_ENV)}
        settings = (word for each in (*_CONFIG, *self.settings) for word in ("-c", each))
        command = ["git", "-C", str(self.root), *settings, *arguments]
        env = {**dropped, **_ENV, **self.variables}
        result = process.bounded(command, source, sink, limit=limit, timeout=TIMEOUT, env=env)
        if result.returncode and not (missing_ok and result.returncode == 1):
            raise FailedError(f"git {arguments[0]}: {tail(result.stderr, 2)}", f"repair {self.root}, then retry")

    def _resolve_path(self, *options: str) -> Path:
        return Path(self.text("rev-parse", "--path-format=absolute", *options))


def encode_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))

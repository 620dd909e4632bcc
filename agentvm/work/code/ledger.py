"""Records which local repository matches each directory in a guest's ~/work, and which work this computer has too."""

import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from filelock import FileLock
from pydantic import BaseModel

from agentvm import files, formats
from agentvm.errors import FailedError, InputError
from agentvm.project import StackFiles
from agentvm.stored_names import StoredPath
from agentvm.work.code import lfs
from agentvm.work.code.repository import Repository

_VALID_NAME = re.compile(r"(?!.*(\.\.|\.lock$|\.$))\w[\w.-]{0,99}", re.ASCII)
_DAMAGED_FIX = "delete it, and pull or salvage again"


class _Exchanged(BaseModel):
    """What both the guest and one local repository have."""

    store: StoredPath  # The local repository's git directory.
    commits: set[str]  # This includes annotated tags.
    lfs: set[str] = set()


class _RepoRecord(_Exchanged):
    version: Literal[1] = 1
    submodules: dict[str, _Exchanged] = {}  # By the submodule's git directory in the guest below .git, percent-encoded.
    of_run: bool = False  # True if the directory in ~/work was made for an unattended run.


class _SalvageRecord(BaseModel):
    version: Literal[1] = 1
    archive: Path
    size: int
    keys: set[str]


class Ledger:
    """The record of the code exchanged with one guest. It lists commit ids, so it stays valid after a VM rollback."""

    def __init__(self, directory: Path, *, run: str | None = None) -> None:
        """With `run`, it covers only that run's checkout, so that the run's home is told nothing of any other."""
        self._directory, self._run = directory, run

    @classmethod
    def for_guest(cls, stack: StackFiles, guest: str, *, run: str | None = None) -> "Ledger":
        return cls(stack.private("code", guest), run=run)

    def needs_naming(self, name: str) -> bool:
        """Return whether `pull` reaches ~/work/NAME only if it is given that name."""
        entries = self._entries()
        used = [each for each, entry in entries.items() if name in entries and entry.store == entries[name].store]
        return bool(used) and [each for each in used if not entries[each].of_run][-1:] != [name]

    def name_for(self, repository: Repository, chosen: str | None) -> str:
        """Return the repository's name in ~/work: `chosen`, else the last one used, else its local directory's name."""
        store = repository.store
        used = [name for name, entry in self._entries().items() if entry.store == store and not entry.of_run]
        folder = (store.parent if store.name.startswith(".") else store).name.removesuffix(".git")
        name = chosen or (used[-1] if used else re.sub(r"[^\w.-]+", "-", folder, flags=re.ASCII).strip(".-"))
        if not _VALID_NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name a repository", "give --name letters, digits, `-`, `_` and `.`")
        return name

    def refuse_name_clash(self, repository: Repository, name: str) -> None:
        """Raise if ~/work/NAME in the guest already belongs to a different local repository."""
        entry = self._entries().get(name)
        if entry and entry.store != repository.store and entry.store.exists():
            raise InputError(f"~/work/{name} in the guest belongs to {entry.store}", "choose another with --name")

    def local_commits(self, repository: Repository | None = None) -> set[str]:
        """Return the recorded commits and tags that still exist in this repository or its submodules, or in any."""
        recorded: dict[Path, set[str]] = {}
        for each in self._exchanged(repository):
            recorded.setdefault(each.store, set()).update(each.commits)
        return {commit for store, commits in recorded.items() for commit in _commits_in(store, commits)}

    def local_lfs(self) -> set[str]:
        """Return the recorded LFS objects that still exist on this computer."""
        found: set[str] = set()
        for each in self._exchanged():
            with suppress(FailedError):  # The repository has been moved or deleted.
                if each.lfs:
                    store = lfs.Store(Repository.at(each.store))
                    found.update(oid for oid in each.lfs if store.path(oid).is_file())
        return found

    def submodule_stores(self, repository: Repository, name: str) -> dict[str, Path]:
        """Return the local git directory that each submodule of ~/work/NAME was last exchanged with, if it exists."""
        entry = self._entries().get(name)
        recorded = entry.submodules if entry and entry.store == repository.store else {}
        return {os.fsdecode(unquote_to_bytes(key)): each.store for key, each in recorded.items() if each.store.is_dir()}

    def salvaged_keys(self) -> set[str]:
        """Return the git ids and checksums of the work that `agentvm salvage` saved in archives that still exist."""
        paths = self._directory.glob("salvaged/[!.]*.json")
        receipts = (formats.load(path, _SalvageRecord.model_validate_json, _DAMAGED_FIX) for path in paths)
        intact = (each for each in receipts if each.archive.is_file() and each.archive.stat().st_size == each.size)
        return {key for receipt in intact for key in receipt.keys}

    def already_saved(self, keys: set[str]) -> set[str]:
        """Return those `keys` (git ids and checksums of work) that a salvage archive or a local repository holds."""
        stores = {each.store for each in self._exchanged()}
        return keys & self.salvaged_keys() | {commit for store in stores for commit in _commits_in(store, keys - {""})}

    def record_salvage(self, archive: Path, keys: set[str]) -> None:
        receipt = _SalvageRecord(archive=archive, size=archive.stat().st_size, keys=keys - {""})
        files.write(self._directory / "salvaged" / f"{secrets.token_hex(8)}.json", receipt.model_dump_json())

    def record_commits(
        self,
        repository: Repository,
        name: str,
        commits: Iterable[str],
        lfs_objects: Iterable[str] = (),
        *,
        submodule: tuple[str, Repository] | None = None,
    ) -> None:
        """Record that ~/work/NAME belongs to this repository, and that the guest and this computer have these objects.

        `submodule` gives the key and the local repository that they belong to. An empty key is the top repository.
        """
        self._directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self._directory / ".lock"):
            before, store = self._entries().get(name), repository.store
            entry = before or _RepoRecord(store=store, commits=set(), of_run=bool(self._run))
            entry.store = store
            record: _Exchanged = entry
            if submodule and submodule[0]:
                record = entry.submodules.setdefault(
                    quote(os.fsencode(submodule[0])), _Exchanged(store=store, commits=set())
                )
                record.store = submodule[1].store
            record.commits, record.lfs = {*record.commits, *commits}, {*record.lfs, *lfs_objects}
            files.write(self._directory / f"{name}.json", entry.model_dump_json())

    def forget(self, name: str) -> None:
        (self._directory / f"{name}.json").unlink(missing_ok=True)

    def _exchanged(self, repository: Repository | None = None) -> list[_Exchanged]:
        """Return the records of this repository and its submodules, or of all repositories if none is given."""
        store = repository and repository.store
        entries = (entry for entry in self._entries().values() if store in (None, entry.store))
        return [each for entry in entries for each in (entry, *entry.submodules.values())]

    def _entries(self) -> dict[str, _RepoRecord]:
        """Return the record for each name, with the most recently written last."""
        paths = sorted(self._directory.glob(f"{self._run or '[!.]*'}.json"), key=lambda path: path.stat().st_mtime_ns)
        return {path.stem: formats.load(path, _RepoRecord.model_validate_json, _DAMAGED_FIX) for path in paths}


def _commits_in(store: Path, ids: set[str]) -> set[str]:
    try:
        return Repository.at(store).commits_and_tags_among(ids) if ids else set()
    except FailedError:
        return set()

"""The workstation's record of which repository goes with each name in a guest, and of the work that both have."""

import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.errors import FailedError, InputError
from agentvm.project import StackFiles
from agentvm.stored_names import StoredPath
from agentvm.work.code.repository import Repository

_NAME = re.compile(r"(?!.*(\.\.|\.lock$|\.$))\w[\w.-]{0,99}", re.ASCII)

Model = TypeVar("Model", bound=BaseModel)


class _Page(BaseModel):
    version: Literal[1] = 1
    store: StoredPath
    commits: set[str]
    of_run: bool = False


class _Receipt(BaseModel):
    version: Literal[1] = 1
    archive: Path
    size: int
    keys: set[str]


class Ledger:
    """It names commits by id, so it stays true when the guest is rolled back or made anew."""

    def __init__(self, directory: Path, *, for_runs: bool = False) -> None:
        """A name that is first noted `for_runs` is never a default."""
        self._directory = directory
        self._for_runs = for_runs

    @classmethod
    def of(cls, stack: StackFiles, guest: str, *, for_runs: bool = False) -> "Ledger":
        return cls(stack.private("code", guest), for_runs=for_runs)

    def names(self) -> set[str]:
        return set(self._pages())

    def name_for(self, repository: Repository, chosen: str | None) -> str:
        """The name that is chosen, else the one last used, else the repository's directory's."""
        store = repository.store
        used = [name for name, page in self._pages().items() if page.store == store and not page.of_run]
        own = (store.parent if store.name.startswith(".") else store).name.removesuffix(".git")
        name = chosen or (used[-1] if used else re.sub(r"[^\w.-]+", "-", own, flags=re.ASCII).strip(".-"))
        if not _NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name a repository", "give --name letters, digits, `-`, `_` and `.`")
        return name

    def refuse_namesake(self, repository: Repository, name: str) -> None:
        page = self._pages().get(name)
        if page and page.store != repository.store and page.store.exists():
            raise InputError(f"~/work/{name} in the guest goes with {page.store}", "choose another with --name")

    def held(self, repository: Repository | None = None) -> set[str]:
        """Less any whose repository has since lost them, or is gone."""
        noted: dict[Path, set[str]] = {}
        for page in self._pages().values():
            noted.setdefault(page.store, set()).update(page.commits)
        stores = noted.keys() & {repository.store} if repository else noted
        return {commit for store in stores for commit in _commits_in(store, noted[store])}

    def salvaged(self) -> set[str]:
        """Return the keys of the findings that are in an archive, less those whose archive has since gone."""
        receipts = (_read(_Receipt, path) for path in self._directory.glob("salvaged/[!.]*.json"))
        there = (each for each in receipts if each.archive.is_file() and each.archive.stat().st_size == each.size)
        return {key for receipt in there for key in receipt.keys}

    def among(self, keys: set[str]) -> set[str]:
        """Return those of these findings' keys that have been salvaged, or are commits in a repository here."""
        stores = {page.store for page in self._pages().values()}
        return keys & self.salvaged() | {commit for store in stores for commit in _commits_in(store, keys - {""})}

    def note_salvage(self, archive: Path, keys: set[str]) -> None:
        receipt = _Receipt(archive=archive, size=archive.stat().st_size, keys=keys - {""})
        files.write(self._directory / "salvaged" / f"{secrets.token_hex(8)}.json", receipt.model_dump_json())

    def note(self, repository: Repository, name: str, commits: Iterable[str]) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self._directory / ".lock"):
            before = self._pages().get(name)
            page = before or _Page(store=repository.store, commits=set(), of_run=self._for_runs)
            page.store, page.commits = repository.store, {*page.commits, *commits}
            files.write(self._directory / f"{name}.json", page.model_dump_json())

    def forget(self, name: str) -> None:
        (self._directory / f"{name}.json").unlink(missing_ok=True)

    def _pages(self) -> dict[str, _Page]:
        """The latest last."""
        paths = sorted(self._directory.glob("[!.]*.json"), key=lambda path: path.stat().st_mtime_ns)
        return {path.stem: _read(_Page, path) for path in paths}


def _commits_in(store: Path, ids: set[str]) -> set[str]:
    try:
        return Repository(store, {"GIT_DIR": "."}).commits_among(ids) if ids else set()
    except FailedError:
        return set()


def _read(model: type[Model], path: Path) -> Model:
    try:
        return model.model_validate_json(formats.read(path))
    except ValidationError:
        raise InputError(f"{path} is damaged", "delete it, and pull or salvage again") from None

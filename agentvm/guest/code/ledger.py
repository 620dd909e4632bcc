"""The workstation's record of which repository goes with each name in a guest, and of the commits that both have."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.errors import FailedError, InputError
from agentvm.guest.code.repository import Repository
from agentvm.project import StackFiles

_NAME = re.compile(r"(?!.*(\.\.|\.lock$|\.$))\w[\w.-]{0,99}", re.ASCII)


class _Page(BaseModel):
    version: Literal[1] = 1
    store: Path
    commits: set[str]
    of_run: bool = False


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
        commits: set[str] = set()
        for store in noted.keys() & {repository.store} if repository else noted:
            with contextlib.suppress(FailedError):
                commits |= Repository(store, {"GIT_DIR": "."}).commits_among(noted[store])
        return commits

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
        pages = {}
        for path in sorted(self._directory.glob("[!.]*.json"), key=lambda path: path.stat().st_mtime_ns):
            try:
                pages[path.stem] = _Page.model_validate_json(formats.read(path))
            except ValidationError:
                raise InputError(f"{path} is damaged", "delete it, and pull again") from None
        return pages

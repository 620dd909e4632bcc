"""Sends a repository's HEAD to a guest, with its tags, base branch, submodules and LFS content."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agentvm.errors import FailedError, InputError
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.stored_names import StoredName
from agentvm.work.code import history, lfs, lfs_server, remote, submodules, withheld
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.parcel import Parcel
from agentvm.work.code.repository import Repository
from agentvm.work.code.submodules import MAX_SUBMODULES, Submodule

# For each reply of cloud-init/code/receive.sh, why the guest's work tree was not updated. None means that it was.
_OBSTACLES = {
    "applied": None,
    "ahead": "has commits of its own",
    "dirty": "has uncommitted changes of its own",
    "busy": "is in the middle of a merge or the like, or has the branch in another work tree",
    "ignored": "has files in the way, such as ignored ones",
    "occupied": "has files, and is no repository",
    "stored": "is inside a repository that was not checked out",
}


@dataclass(frozen=True)
class PushedSubmodule:
    path: str
    commit: str
    obstacle: str | None


@dataclass(frozen=True)
class Pushed:
    name: str
    branch: str | None
    commit: str | None
    uncommitted: str | None
    obstacle: str | None  # Why the guest's branch and work tree were not updated. The commits arrive either way.
    notes: list[str]
    held_back: dict[str, str]  # The paths that were withheld, each with the kind of credential that it seems to be.
    submodules: list[PushedSubmodule] = field(default_factory=list)


@dataclass(frozen=True)
class Revision:
    """A state of a repository that can be pushed later, whatever is checked out by then."""

    branch: str
    head: str
    changes: dict[StoredName, str]  # The commits of uncommitted changes, by submodule. The top repository's key is "".

    @property
    def tip(self) -> str:
        return self.changes.get("") or self.head


def pin(repository: Repository, start: str | None, *, dirty: bool, send: Sequence[str]) -> tuple[Revision, list[str]]:
    """Return what a push would send now, or else the commit that `start` names, with notes on what is left out."""
    notes = history.unshallow(repository)
    if start and start != "HEAD":
        commit, name = (repository.text("rev-parse", *each, start) for each in (["--verify"], ["--symbolic-full-name"]))
        branch = name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else repository.branch()
        return Revision(branch, repository.text("rev-parse", f"{commit}^{{commit}}"), {}), notes
    plan = _Plan(repository, dirty=dirty, send=send)
    changes = {part.path: parcel.changes for part, _, parcel in plan.parcels if parcel.changes}
    return Revision(repository.branch(), repository.head(), changes), notes + plan.all_notes()


def revision_of(repository: Repository, commit: str, branch: str) -> Revision:
    """Return the state that a pulled commit stands for. Uncommitted work is agentvm's commit on top of a head."""
    if not repository.is_snapshot(commit):
        return Revision(branch, commit, {})
    head = repository.text("rev-parse", "--quiet", "--verify", f"{commit}^", missing_ok=True)
    return Revision(branch, head, {"": commit})


def push(
    repository: Repository,
    guest: Transport,
    ledger: Ledger,
    *,
    name: str | None = None,
    dirty: bool = False,
    send: Sequence[str] = (),
    shallow: bool = False,
    at: Revision | None = None,
    online: bool = True,
) -> Pushed:
    """Push to ~/work/NAME. `send` names uncommitted files to include even though they look like credentials.

    With `shallow`, a shallow clone is sent as it is, and is not completed first. `at` takes the place of HEAD.
    Pass `online=False` if an agent made it: fetching from a URL that the agent chose would carry data out.
    """
    if send and not dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    name = ledger.name_for(repository, name)
    known = ledger.local_commits(repository)
    survey = remote.survey(guest, known, name)
    if survey.get(name, remote.WorkEntry()).is_repository:
        ledger.refuse_name_clash(repository, name)
    notes = [] if shallow or at else history.unshallow(repository)
    plan = _Plan(repository, dirty=dirty, send=send, at=at, online=online)

    entries = {entry.submodule: entry for entry in survey.values()}
    obstacles: dict[str, str | None] = {}
    for part, parent, parcel in plan.parcels:
        checks_out = "" if parent and obstacles[parent.path] else "yes"
        place = [name, part.key, part.path, parent.path if parent else "", checks_out]
        status = parcel.deliver(guest, entries.get(part.key, remote.WorkEntry()), known, place)
        if status == "occupied" and not parent:
            cause = f"~/work/{name} in {guest.alias} exists, and is no repository"
            raise FailedError(cause, "choose another with --name")
        if status not in _OBSTACLES:
            raise bad_reply(guest)
        obstacles[part.path] = _OBSTACLES[status]
        sent = [*parcel.commits, *parcel.refs.values()]
        ledger.record_commits(repository, name, sent, parcel.lfs or (), submodule=(part.key, parcel.repository))

    (_, _, top), *nested = plan.parcels
    notes += plan.all_notes()
    parts = [PushedSubmodule(part.label, part.commit, obstacles[part.path]) for part, _, _ in nested]
    branch, head, changes = top.branch or None, top.head or None, top.changes or None
    return Pushed(name, branch, head, changes, obstacles[""], notes, plan.held_back, parts)


class _Plan:
    """Everything that a push sends. It is gathered first, so that bad input stops the push before the guest changes."""

    def __init__(
        self, root: Repository, *, dirty: bool, send: Sequence[str], at: Revision | None = None, online: bool = True
    ) -> None:
        self._at, self._online = at, online
        self.parcels: list[tuple[Submodule, Submodule | None, Parcel]] = []  # Each comes after its parent.
        self.notes: list[str] = []
        self.held_back: dict[str, str] = {}
        self._root, self._dirty, self._count = root, dirty, 0
        self._send = [(root.root / typed).parent.resolve() / Path(typed).name for typed in send]
        self._add(submodules.top(root, at.head if at else root.head()), None)
        if self._send:
            path = withheld.printable_path(os.path.relpath(self._send[0], root.root))
            raise InputError(f"--send: {path} is in a nested repository that is not sent", "leave that path out")

    def all_notes(self) -> list[str]:
        root, notes = self._root, list(self.notes) if self.parcels[0][2].commits else ["There are no commits yet."]
        if not (self._dirty or self._at or root.is_bare) and root.read("status", "--porcelain"):
            notes.append("Uncommitted changes were not sent; --dirty sends them.")
        if self.held_back:
            listed = ", ".join(f"{withheld.printable_path(path)} ({kind})" for path, kind in self.held_back.items())
            notes.append(f"Held back as credentials: {listed}. `--send PATH` sends one.")
        return notes

    def _add(self, part: Submodule, parent: Submodule | None) -> None:
        repository = part.repository
        assert repository
        branch = "" if parent else self._at.branch if self._at else repository.branch()
        parcel = Parcel(repository, branch, part.commit, self._at.changes.get(part.path, "") if self._at else "")
        if not parent and part.commit:
            parcel.refs = history.base_branch(repository, part.commit)
            parcel.refs.pop(f"refs/heads/{branch}", None)  # With `at`, the branch may have moved on since.
            history.fetch_missing_objects(repository, parcel.commits)
        parcel.refs |= history.tags(repository, parcel.commits)
        if self._dirty and (not parent or (part.has_work_tree and repository.head() == part.commit)):
            with repository.staging() as staging:
                held_back = withheld.withhold(staging, self._take_paths_to_send(repository))
                parcel.changes = staging.commit_index()
            self.held_back |= {f"{part.path}/{path}".removeprefix("/"): kind for path, kind in held_back.items()}
        self.parcels.append((part, parent, parcel))
        if not parcel.commits:
            return
        if lfs.is_used(repository, parcel.commits):
            parcel.lfs = self._gather_lfs(part, parcel)
        for child in submodules.children(self._root, part, parcel.commits[-1]):
            self._add_submodule(child, part)

    def _add_submodule(self, child: Submodule, parent: Submodule) -> None:
        self._count += 1
        if self._count > MAX_SUBMODULES:
            raise FailedError(f"{self._root.root} has over {MAX_SUBMODULES} submodules", "push some of them alone")
        if not (child.repository or self._online):
            self.notes.append(f"The submodule {child.label} was not sent, as its commit is not here.")
            return
        try:
            child = replace(child, repository=child.repository or submodules.fetch(self._root, child))
        except FailedError as error:
            self.notes.append(
                f"The submodule {child.label} was not sent. It is not here, and cannot be fetched anonymously:"
                f" {error.cause}. If you trust its URL, run `git submodule update --init --recursive` in a clone,"
                " and send that."
            )
        else:
            self._add(child, parent)

    def _take_paths_to_send(self, repository: Repository) -> list[str]:
        """Remove and return the `--send` paths that are in this repository, and in none of its submodules."""

        def owner(path: Path) -> Path:
            inside = (each for each in path.parents if self._root.root in each.parents)
            return next((each for each in inside if (each / ".git").exists()), self._root.root)

        own = [path for path in self._send if owner(path) == repository.root]
        self._send = [path for path in self._send if path not in own]
        return [os.path.relpath(path, repository.root) for path in own]

    def _gather_lfs(self, part: Submodule, parcel: Parcel) -> dict[str, Path]:
        """Return the LFS objects of the parcel's commits, after downloading those that the checkout lacks."""
        repository, store = parcel.repository, lfs.Store(parcel.repository)
        *others, needed = (lfs.pointers(repository, commit) for commit in parcel.commits)
        why = "it has no HTTPS server" if self._online else "an agent may have chosen its server"
        missing = {oid: size for oid, size in needed.items() if not store.has(oid, size)}
        if missing and self._online and (url := lfs_server.server_url(repository, parcel.commits[-1], part.url)):
            try:
                lfs_server.download(store, url, missing)
                why = "the server does not offer it"
            except FailedError as error:
                why = error.cause
        if count := sum(not store.has(oid, size) for oid, size in missing.items()):
            where = f" in {part.label}" if part.path else ""
            self.notes.append(
                f"LFS files{where} that were sent as pointers: {count}. Their content is not here, and cannot be"
                f" fetched anonymously: {why}. If you trust the server, run `git lfs fetch` in a clone, and send that."
            )
        return {
            oid: store.path(oid) for each in (*others, needed) for oid, size in each.items() if store.has(oid, size)
        }

"""Bring a guest's work to refs under refs/agentvm/. Nothing else in the repository changes, bar its objects."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from agentvm import files
from agentvm.errors import FailedError, InputError
from agentvm.guest.ssh.transport import Transport
from agentvm.process import TooMuchOutputError
from agentvm.waiting import eventually
from agentvm.work.code import quarantine, remote
from agentvm.work.code.inventory import Inventory
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import Summary, summarize

MAX_SIZE = 512 << 20
_MOST_TIPS = 500
_LOCK_PATIENCE = 3  # A git that lives holds a ref's lock for a moment.


@dataclass(frozen=True)
class Pulled:
    name: str
    refs: list[Summary]
    kept: list[str]  # Refs made for earlier work that the guest has rewritten or dropped.
    left: list[str]  # Work that stays in the guest.


def pull(
    repository: Repository,
    guest: Transport,
    ledger: Ledger,
    *,
    name: str | None = None,
    limit: int = MAX_SIZE,
    since: str | None = None,
) -> Pulled:
    """`limit` is the most bytes that the guest may send. The summaries start from `since`, or else from HEAD."""
    chosen, name = name, ledger.name_for(repository, name)
    if not chosen:
        ledger.refuse_namesake(repository, name)
    # HEAD too, which saves sending the history of a repository that the guest cloned for itself.
    held = repository.commits_among(filter(None, [*ledger.held(repository), repository.head()]))
    there = remote.survey(guest, held, name).get(name)
    if not there or not there.is_repository:
        raise InputError(f"{guest.alias} has no repository ~/work/{name}", "run `agentvm push`, or give --name")
    if len(there.tips) > _MOST_TIPS:
        raise FailedError(f"{guest.alias} has over {_MOST_TIPS} branches and stashes", "delete some there")
    prefix = f"refs/agentvm/{guest.alias}/{name}"
    labels = _told_apart(tip.label for tip in there.tips)
    refs = {f"{prefix}/{labels[tip.label]}": tip.commit for tip in there.tips}
    _receive(repository, guest, name, set(refs.values()) - held, there.has & held, limit)
    start = repository.head() if since is None else "".join(repository.commits_among(filter(None, [since])))
    summaries = [summarize(repository, ref, commit, start) for ref, commit in refs.items()]
    _clear_stale_locks(repository, prefix)
    kept = _move_refs(repository, prefix, refs)
    ledger.note(repository, name, refs.values())

    try:
        rest = Inventory(guest, ledger.held(), {name: there}, name).findings()
    except FailedError as error:
        return Pulled(name, summaries, kept, [f"whatever else it holds, as {error.cause}"])
    unnamed = {each.key for each in rest if each.kind == "commit" and each.place == f"~/work/{name}"}
    earlier = _keep_unnamed(repository, guest, name, unnamed, {*refs.values(), *there.has & held}, limit)
    ledger.note(repository, name, earlier)
    here = earlier | ledger.salvaged()
    left = [str(each).removeprefix(f"~/work/{name}: ") for each in rest if each.key not in here]
    return Pulled(name, summaries, sorted({*kept, *(f"{prefix}/earlier/{commit}" for commit in earlier)}), left)


def _receive(
    repository: Repository, guest: Transport, name: str, wanted: set[str], common: set[str], limit: int
) -> None:
    """Add the `wanted` commits to the repository. Both sides have the `common` ones."""
    if not wanted:
        return
    limit = min(limit, files.room(repository.store), files.room(Path(tempfile.gettempdir())))
    with tempfile.TemporaryFile() as pack:
        try:
            remote.send(guest, name, [*wanted, *(f"^{commit}" for commit in common)], pack, limit)
        except TooMuchOutputError:
            fix = "delete or ignore large files there; or raise --max-size, and see that this disk has room"
            raise FailedError(f"{guest.alias} sent over {limit >> 20} MiB, so nothing was kept", fix) from None
        quarantine.admit(repository, pack, wanted, limit)


def _keep_unnamed(
    repository: Repository, guest: Transport, name: str, commits: set[str], common: set[str], limit: int
) -> set[str]:
    """Fetch commits that only a reflog, a tag or the like holds, and return those that came.

    They come by themselves, since one may have been dropped for the very reason that a pull would refuse it.
    """
    commits = set(sorted(commits)[:_MOST_TIPS])
    try:
        _receive(repository, guest, name, commits, common, limit)
    except FailedError:
        return set()
    orders = [f"update refs/agentvm/{guest.alias}/{name}/earlier/{commit} {commit}" for commit in commits]
    if orders:
        repository.read("update-ref", "--no-deref", "--stdin", lines=orders)
    return commits


def _told_apart(labels: Iterable[str]) -> dict[str, str]:
    """A ref is a file, and macOS takes `Fix` for `fix`. Of two that would share a place, the plainer keeps its name."""
    places: dict[str, str] = {}
    names = {}
    for label in sorted(set(labels), key=lambda label: (label != label.lower(), label)):
        directories = [label[: index + 1] for index, char in enumerate(label) if char == "/"]
        own = {place.lower().removesuffix("/"): place for place in (*directories, label)}
        if all(places.get(folded, place) == place for folded, place in own.items()):
            places |= own
            names[label] = label
        else:
            names[label] = remote.renamed(label.encode())
    return names


def _clear_stale_locks(repository: Repository, prefix: str) -> None:
    """Of a pull that was killed. Only those on our own refs: any other is for the user to judge."""
    locks = list(repository.git_path(prefix).rglob("*.lock"))
    if not eventually(lambda: not any(map(Path.exists, locks)), timeout=_LOCK_PATIENCE):
        for lock in locks:
            lock.unlink(missing_ok=True)


def _move_refs(repository: Repository, prefix: str, refs: Mapping[str, str]) -> list[str]:
    """Make `refs` the ones under `prefix`. A commit that this would strand gets a ref of its own first."""
    listing = repository.text("for-each-ref", "--format=%(refname) %(objectname)", f"{prefix}/").splitlines()
    before = {ref: commit for ref, commit in map(str.split, listing) if not ref.startswith(f"{prefix}/earlier/")}
    outside = [*before.values(), *(f"^{commit}" for commit in refs.values())]
    stranded = set(repository.text("rev-list", "--stdin", lines=outside).split()) & set(before.values())
    dropped = {ref: commit for ref, commit in before.items() if ref not in refs}
    # One transaction cannot both delete `a` and make `a/b`, so what is dropped is kept until the last succeeds.
    earlier = {commit: f"{prefix}/earlier/{commit}" for commit in (*stranded, *dropped.values())}
    keep = [f"update {ref} {commit}" for commit, ref in earlier.items()]
    drop = [f"delete {ref} {commit}" for ref, commit in dropped.items()]
    make = [f"update {ref} {commit}" for ref, commit in refs.items()]
    release = [f"delete {ref}" for commit, ref in earlier.items() if commit not in stranded]
    for orders in filter(None, [keep, drop, make + release]):
        repository.read("update-ref", "--no-deref", "--stdin", lines=orders)
    return sorted(earlier[commit] for commit in stranded)

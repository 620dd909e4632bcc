"""Fetches a guest's work into refs under refs/agentvm/. Only those refs and the object store are changed."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from agentvm import files
from agentvm.errors import FailedError, InputError
from agentvm.guest.ssh.transport import Transport, checked_output
from agentvm.process import TooMuchOutputError
from agentvm.waiting import eventually
from agentvm.work.code import quarantine, remote
from agentvm.work.code.inventory import Inventory
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import PACK_OBJECTS, TIMEOUT, Repository, encode_lines
from agentvm.work.code.summary import Summary, summarize

MAX_SIZE = 512 << 20
_MAX_TIPS = 500
_LOCK_WAIT_SECONDS = 3  # A running git locks a ref only briefly, so a lock that outlasts this is stale.


@dataclass(frozen=True)
class Pulled:
    name: str
    refs: list[Summary]
    kept: list[str]  # Refs that preserve earlier work which the guest has since rewritten or dropped.
    left: list[str]  # Work that could not be fetched, and is still only in the guest.


def pull(
    repository: Repository,
    guest: Transport,
    ledger: Ledger,
    *,
    name: str | None = None,
    limit: int = MAX_SIZE,
    since: str | None = None,
) -> Pulled:
    """Fetch at most `limit` bytes of work from the guest, and summarize it relative to `since`, or else to HEAD."""
    chosen, name = name, ledger.name_for(repository, name)
    if not chosen:
        ledger.refuse_name_clash(repository, name)
    # Tell the guest that this computer has HEAD too, or a guest that made its own clone would send the whole history.
    known = repository.commits_among(filter(None, [*ledger.local_commits(repository), repository.head()]))
    in_guest = remote.survey(guest, known, name).get(name)
    if not in_guest or not in_guest.is_repository:
        raise InputError(f"{guest.alias} has no repository ~/work/{name}", "run `agentvm push`, or give --name")
    if len(in_guest.tips) > _MAX_TIPS:
        raise FailedError(f"{guest.alias} has over {_MAX_TIPS} branches and stashes", "delete some there")
    prefix = f"refs/agentvm/{guest.alias}/{name}"
    labels = _unique_ref_names(tip.label for tip in in_guest.tips)
    refs = {f"{prefix}/{labels[tip.label]}": tip.commit for tip in in_guest.tips}
    common = in_guest.common & known
    _receive(repository, guest, name, set(refs.values()) - known, common, limit)
    start = repository.head() if since is None else "".join(repository.commits_among(filter(None, [since])))
    summaries = [summarize(repository, ref, commit, start) for ref, commit in refs.items()]
    _clear_stale_locks(repository, prefix)
    kept = _move_refs(repository, prefix, refs)
    ledger.record_commits(repository, name, refs.values())

    try:
        remaining = Inventory(guest, ledger.local_commits(), name, {name: in_guest}).findings()
    except FailedError as error:
        return Pulled(name, summaries, kept, [f"whatever else it holds, as {error.cause}"])
    unreferenced = {each.key for each in remaining if each.kind == "commit" and each.place == f"~/work/{name}"}
    earlier = _fetch_unreferenced(repository, guest, name, unreferenced, {*refs.values(), *common}, limit)
    ledger.record_commits(repository, name, earlier)
    saved = earlier | ledger.salvaged_keys()
    left = [str(each).removeprefix(f"~/work/{name}: ") for each in remaining if each.key not in saved]
    return Pulled(name, summaries, sorted({*kept, *(f"{prefix}/earlier/{commit}" for commit in earlier)}), left)


def _receive(
    repository: Repository, guest: Transport, name: str, wanted: set[str], common: set[str], limit: int
) -> None:
    """Fetch the `wanted` commits into the repository. The guest and this computer both have the `common` commits."""
    if not wanted:
        return
    limit = min(limit, files.guest_write_limit(repository.store), files.guest_write_limit(Path(tempfile.gettempdir())))
    command = ["git", "-C", f"work/{name}", *PACK_OBJECTS]
    revisions = encode_lines([*wanted, *(f"^{commit}" for commit in common)])
    with tempfile.TemporaryFile() as pack:
        try:
            result = guest.bounded(command, revisions, pack, limit=limit, timeout=TIMEOUT)
        except TooMuchOutputError:
            fix = "delete or ignore large files there; or raise --max-size, and see that this disk has room"
            raise FailedError(f"{guest.alias} sent over {limit >> 20} MiB, so nothing was kept", fix) from None
        checked_output(guest, result, "git")
        quarantine.admit(repository, pack, wanted, limit)


def _fetch_unreferenced(
    repository: Repository, guest: Transport, name: str, commits: set[str], common: set[str], limit: int
) -> set[str]:
    """Fetch commits that are on no branch, as in a reflog or under a tag, and return the ones that arrived.

    They get their own fetch, so that a dropped commit that is too large or malformed cannot fail the main pull.
    """
    commits = set(sorted(commits)[:_MAX_TIPS])
    try:
        _receive(repository, guest, name, commits, common, limit)
    except FailedError:
        return set()
    repository.update_refs([f"update refs/agentvm/{guest.alias}/{name}/earlier/{id_} {id_}" for id_ in commits])
    return commits


def _unique_ref_names(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to a ref name that is unique even on a file system that ignores case, as macOS's does.

    When two labels collide, the lower-case one keeps its name.
    """
    places: dict[str, str] = {}
    names = {}
    for label in sorted(set(labels), key=lambda label: (label != label.lower(), label)):
        directories = [label[: index + 1] for index, char in enumerate(label) if char == "/"]
        paths = {place.lower().removesuffix("/"): place for place in (*directories, label)}
        if all(places.get(folded, place) == place for folded, place in paths.items()):
            places |= paths
            names[label] = label
        else:
            names[label] = remote.hashed_ref_name(label.encode())
    return names


def _clear_stale_locks(repository: Repository, prefix: str) -> None:
    """Delete the lock files that a killed pull left under `prefix`. Locks on the user's own refs are not touched."""
    locks = list(repository.git_path(prefix).rglob("*.lock"))
    if not eventually(lambda: not any(map(Path.exists, locks)), timeout=_LOCK_WAIT_SECONDS):
        for lock in locks:
            lock.unlink(missing_ok=True)


def _move_refs(repository: Repository, prefix: str, refs: Mapping[str, str]) -> list[str]:
    """Replace the refs under `prefix` with `refs`. Return the `earlier/` refs made for commits that would be lost."""
    listing = repository.text("for-each-ref", "--format=%(refname) %(objectname)", f"{prefix}/").splitlines()
    before = {ref: commit for ref, commit in map(str.split, listing) if not ref.startswith(f"{prefix}/earlier/")}
    outside = [*before.values(), *(f"^{commit}" for commit in refs.values())]
    stranded = set(repository.text("rev-list", "--stdin", lines=outside).split()) & set(before.values())
    dropped = {ref: commit for ref, commit in before.items() if ref not in refs}
    # Git needs separate transactions to delete `a` and create `a/b`. In between, temporary refs keep the old commits.
    earlier = {commit: f"{prefix}/earlier/{commit}" for commit in (*stranded, *dropped.values())}
    keep = [f"update {ref} {commit}" for commit, ref in earlier.items()]
    drop = [f"delete {ref} {commit}" for ref, commit in dropped.items()]
    make = [f"update {ref} {commit}" for ref, commit in refs.items()]
    release = [f"delete {ref}" for commit, ref in earlier.items() if commit not in stranded]
    for transaction in (keep, drop, make + release):
        repository.update_refs(transaction)
    return sorted(earlier[commit] for commit in stranded)

"""Works out which refs go when runs are deleted, and which commits would then have no ref."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentvm.errors import FailedError
from agentvm.project import StackFiles
from agentvm.spec.work import RepoUrl
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import Repository
from agentvm.work.runs.record import Record


@dataclass(frozen=True)
class RefRemoval:
    """The change to the refs of one repository, which is a run's own or a submodule's."""

    repository: Repository
    deleted: dict[str, str]  # The target of each ref to delete.
    added: dict[str, str]  # The refs that take over the commits which other runs still need.
    lost: list[str]  # The commits that no ref will reach afterwards, newest first.

    def apply(self) -> None:
        added = [f"update {ref} {commit}" for ref, commit in self.added.items()]
        self.repository.update_refs([*added, *(f"delete {ref} {target}" for ref, target in self.deleted.items())])


def plan(stack: StackFiles, going: Sequence[Record], staying: Sequence[Record]) -> list[RefRemoval]:
    """Return the changes to refs that go with deleting some runs, while the others stay."""
    by_store: dict[Path, list[Record]] = {}
    for record in going:
        for store in _stores(stack, record):
            by_store.setdefault(store, []).append(record)
    return [_plan_in(Repository.at(store), records, staying) for store, records in by_store.items()]


def _stores(stack: StackFiles, record: Record) -> set[Path]:
    """Return the git directories that may have the run's refs, without those that have been moved or deleted."""
    stores = {Path(work.store) for work in record.work if work.store}
    with suppress(FailedError):
        repository, ledger = Repository(record.checkout.repository), Ledger.for_guest(stack, record.guest)
        stores |= {repository.store, *ledger.submodule_stores(repository, record.checkout.name).values()}
    return {store for store in stores if (store / "HEAD").is_file()}


def _plan_in(repository: Repository, going: Sequence[Record], staying: Sequence[Record]) -> RefRemoval:
    refs = repository.refs()
    deleted = {ref: refs[ref] for record in going for ref in _unneeded_refs(record, refs, staying)}
    kept = [*(target for ref, target in refs.items() if ref not in deleted), *filter(None, [repository.head()])]
    # What a guest cloned for itself is still on the forge.
    cloned = [record.checkout.commit or "" for record in going if RepoUrl.looks_like_url(record.checkout.source)]

    def stranded(*also_kept: str) -> list[str]:
        lines = [*deleted.values(), *(f"^{target}" for target in (*kept, *also_kept))]
        return repository.text("rev-list", "--stdin", lines=lines).split()

    at_risk = set(stranded())
    added = {f"{_prefix(run)}earlier/{commit}": commit for run in staying for commit in _needed(run) & at_risk}
    generated = {commit for run in going for commit in (run.checkout.prepared, *run.checkout.prepared_tips)}
    lost = stranded(*added.values(), *repository.commits_among(filter(None, cloned)))
    deleted = {ref: target for ref, target in deleted.items() if ref not in added}
    return RefRemoval(repository, deleted, added, [commit for commit in lost if commit not in generated])


def _unneeded_refs(record: Record, refs: dict[str, str], staying: Sequence[Record]) -> list[str]:
    """Return the refs of the run's checkout, or only those of its own work if other runs used that checkout too."""
    own = [ref for ref in refs if ref.startswith(_prefix(record))]
    if not (sharing := [run for run in staying if _prefix(run) == _prefix(record)]):
        return own
    if not all(run.outcome for run in sharing):
        return []
    commits = {work.commit for work in record.work}.difference(*map(_needed, sharing))
    return [ref for ref in own if refs[ref] in commits]


def _needed(record: Record) -> set[str]:
    """Return the commits that the run's diff is made from."""
    ends = (commit for work in record.work for commit in (work.commit, work.since))
    return set(filter(None, [record.checkout.commit, record.since, *ends]))


def _prefix(record: Record) -> str:
    return f"refs/agentvm/{record.guest}/{record.checkout.name}/"

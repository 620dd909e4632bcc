"""Brings an ended run's work from its home into its record: its commits, its artifacts and its conversation."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest import supplies
from agentvm.guest.deployment import Deployment
from agentvm.text import one_line
from agentvm.work.code.inventory import Inventory
from agentvm.work.code.pull import pull
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import Summary
from agentvm.work.runs import extra_files, masking, sessions
from agentvm.work.runs.events import Prepared
from agentvm.work.runs.record import Record, Records
from agentvm.work.runs.workspace import Workspace

_MAX_REFS = 20


class Fetcher:
    """Whatever a job did to its home, only a lost connection makes a method raise. Other runs must not wait for it."""

    def __init__(self, deployment: Deployment, record: Record) -> None:
        self._deployment, self._record, self._records = deployment, record, Records(deployment.files)
        self._home, self._ledger = Workspace(deployment, record.guest).open(record.checkout.name)

    def work(self, before: Prepared | None, result: str | None) -> bool | None:
        """Pull the run's work into its record. Return whether the agent changed anything, or None if the pull fails."""
        record, checkout = self._record, self._record.checkout
        repository = Repository(checkout.repository)
        try:
            pulled = pull(repository, self._home, self._ledger, name=checkout.name, since=checkout.commit or "")
        except (FailedError, InputError) as error:
            options = f"--stack {self._deployment.files.name} --guest {record.guest} --name {checkout.name}"
            again = f"agentvm pull {shlex.quote(str(checkout.repository))} {options}"
            record.notes.append(f"Its work was not fetched: {one_line(error.cause, 300)}. To try again: {again}")
            return None
        work, changed = self._new_work(pulled.refs, before.tips if before else None)
        record.result = result if result in {summary.commit for summary in work} else None
        if work[_MAX_REFS:]:
            work.sort(key=lambda summary: summary.commit != record.result)
            record.notes.append(f"{len(work) - _MAX_REFS} more refs were fetched beside these.")
        secrets = self._guest_secrets()
        record.work = [masking.masked_summary(summary, record.passed, secrets) for summary in work[:_MAX_REFS]]
        record.notes += [f"A tag that it made is at {tag}" for tag in pulled.tags[:_MAX_REFS]]
        record.notes += [f"Left in the guest: {left}" for left in pulled.left[:_MAX_REFS]]
        return changed

    def artifacts(self, patterns: tuple[str, ...]) -> bool:
        """Fetch the files that match, and return whether the agent wrote any of them."""
        with self._noting_failure("Its artifacts were not fetched"):
            directory = self._records.artifacts(self._record.id)
            return bool(patterns) and extra_files.fetch_artifacts(self._home, self._record, patterns, directory)
        return False

    def session(self) -> None:
        with self._noting_failure("Its conversation was not fetched, so it can be resumed only while its home lasts"):
            sessions.fetch(self._home, self._records, self._record)

    def ignored_files(self, since: float) -> str:
        """Name the files that the agent wrote but `pull` cannot fetch, such as git-ignored ones. Caches are skipped."""
        try:
            found = Inventory(self._home, self._ledger, self._record.checkout.name).written_since(since)
        except FailedError as error:
            return f"its checkout cannot be searched: {one_line(error.cause, 200)}"
        return one_line(", ".join(finding.what for finding in found), 300)

    @contextmanager
    def _noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except FailedError as error:
            self._record.notes.append(f"{what}: {one_line(error.cause, 300)}")

    def _guest_secrets(self) -> dict[str, str]:
        try:
            return supplies.guest_secrets(self._deployment, self._record.guest)
        except AgentvmError as error:
            cause = one_line(error.cause, 300)
            self._record.notes.append(f"Secrets in its commits' subjects and paths are not masked: {cause}")
            return {}

    def _new_work(self, refs: list[Summary], before: list[str] | None) -> tuple[list[Summary], bool]:
        """Return the refs that the user should review, and whether this run changed any of them.

        `before` lists the checkout's ref tips from when the agent started, or is None if the guest did not report them.
        """
        record = self._record
        set_up = {record.checkout.prepared, *record.checkout.prepared_tips}
        work = [summary for summary in refs if summary.commit_count and summary.commit not in set_up]
        reported = {each.commit for run in self._records.of_session(record.session) for each in run.work}
        added = {summary.commit for summary in work} - (reported if before is None else set(before))
        dropped = set(before or ()) - set_up - {summary.commit for summary in refs}
        if work and (added or dropped):
            return work, True
        return [summary for summary in work if summary.commit not in reported], False

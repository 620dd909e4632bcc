"""Pushes a run's work from the workstation, and opens a draft pull request for it. No token goes near the agent."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.text import one_line, printable
from agentvm.work.review import changes, concerns, description, forges, outgoing
from agentvm.work.review.remote import Branches, Remote
from agentvm.work.runs.record import Outcome, Record, Records
from agentvm.work.runs.sources import Source

_MAX_ATTEMPTS = 10
_FIRST_RETRY_SECONDS = 60  # Each later wait is twice as long, so the attempts span a night.
_NOT_OPENED = "No pull request was opened"


@dataclass(frozen=True)
class Opened:
    url: str
    branch: str
    commit: str
    is_new: bool
    notes: list[str]


def require_possible(source: Source) -> None:
    """Raise InputError unless the repository has a remote on a forge that `gh` or `glab` can serve."""
    forges.of(Remote.of(source.text, source.path).url)


def open_for(deployment: Deployment, run: str, confirm: concerns.Confirm) -> Opened:
    """Open the run's pull request, or update the one of its session. Repeating this finishes a failed attempt."""
    with _lock(deployment):
        records = Records(deployment.files)
        return _open(records, records.load(run), confirm, may_prompt=True)


def open_wanted(deployment: Deployment) -> None:
    """Open the pull requests that `run --pr` asked for, or note in a record why not. This never raises or prompts."""
    try:
        records = Records(deployment.files)
        if not _due(records):
            return
        with suppress(Timeout), _lock(deployment).acquire(timeout=0):
            for record in _due(records):
                _attempt(records, record, deployment.files.name)
    except (AgentvmError, OSError) as error:
        progress.say(printable(f"warning: a pull request could not be opened: {error}"))


def _open(records: Records, record: Record, confirm: concerns.Confirm, *, may_prompt: bool) -> Opened:
    commit, checkout = changes.require_main_work(record).commit, record.checkout
    session = _session_until(records, record)
    remote = Remote.of(checkout.source, checkout.repository, checkout.branch, may_prompt=may_prompt)
    forge, branches, branch = forges.of(remote.url), remote.branches(), f"agentvm/{record.session[:8]}"
    existing, base = forge.find(branch), _base(record, remote, branches)
    beneath = {name: branches.commits[name] for name in (base, branch) if name in branches.commits}
    remote.fetch(beneath)
    _require_difference(record, remote, commit, base, beneath[base])

    if _needs_push(remote, session, commit, branch, beneath.get(branch)):
        found = concerns.about_tests(record)
        found += outgoing.concerns_about(record, commit, [*beneath.values()], [*branches.commits.values()])
        if existing and not existing.draft:
            found.append(f"{existing.url} is no longer a draft.")
        if found:
            confirm(found, f"pushes run {record.id} to {remote.url.identity}")
        remote.push(commit, branch, beneath.get(branch))
    if existing:
        request = forge.set_body(existing, description.body(session, existing.body))
    else:
        request = forge.open_draft(branch, base, description.title(session), description.body(session))
    with records.editing(record.id) as saved:
        saved.pull_request = request.url
        saved.notes = [note for note in saved.notes if not note.startswith(_NOT_OPENED)]
    unpushed = [
        f"The work in the submodule {work.submodule} is not pushed: it is {work.commit[:12]} in {work.store}."
        for work in changes.submodule_work(record)
    ]
    return Opened(request.url, branch, commit, not existing, [*concerns.remarks(record, commit), *unpushed])


def _session_until(records: Records, record: Record) -> list[Record]:
    """Return the runs of the record's session up to it. Raise if the pull request already holds a later one."""
    session = records.of_session(record.session)
    if later := [run.id for run in session if run.submitted > record.submitted and run.pull_request]:
        raise FailedError(
            f"the pull request already holds run {later[-1]}, which went on from run {record.id}",
            f"run `agentvm runs pr {later[-1]}`",
        )
    return [*(run for run in session if run.submitted < record.submitted), record]


def _base(record: Record, remote: Remote, branches: Branches) -> str:
    for name in (record.checkout.branch, branches.default):
        if name and name in branches.commits:
            return name
    raise FailedError(f"{remote.url.identity} has no branch to open a pull request against", "push your branch first")


def _require_difference(record: Record, remote: Remote, commit: str, base: str, base_commit: str) -> None:
    place = f"{base} of {remote.url.identity}"
    if not (shared := remote.repository.text("merge-base", commit, base_commit, missing_ok=True)):
        raise FailedError(f"run {record.id} shares no history with {place}", "push the branch that it began on first")
    if shared == commit:
        raise FailedError(f"{place} has all of run {record.id}", f"drop the run with `agentvm runs rm {record.id}`")


def _needs_push(remote: Remote, session: Sequence[Record], commit: str, branch: str, pushed: str | None) -> bool:
    """Return whether the branch, which is at `pushed`, has to move. Raise if that would drop somebody's commits."""
    if pushed == commit:
        return False
    own = {run.main_work.commit for run in session if run.main_work}
    if not pushed or pushed in own or changes.is_ancestor(remote.repository, pushed, commit):
        return True
    if changes.is_ancestor(remote.repository, commit, pushed):
        return False
    raise FailedError(
        f"nothing was pushed, as {branch} of {remote.url.identity} has commits that no run of this session made",
        f"check that branch out, merge {commit[:12]} into it, push it, and run the command again",
    )


def _due(records: Records) -> list[Record]:
    wanted = records.each(lambda run: run.outcome and run.awaits_pull_request)
    return [run for run in wanted if _Attempts(records, run).is_due]


def _attempt(records: Records, record: Record, stack: str) -> None:
    def refuse(found: Sequence[str], _action: str) -> None:
        raise FailedError(f"it needs your yes. {' '.join(found)}", "")

    attempts = _Attempts(records, record)
    attempts.add()
    try:
        if not record.succeeded:
            is_done = record.outcome is Outcome.DONE
            cause = f"the tests {concerns.tests_result(record)}" if is_done else f"the run ended as {record.outcome}"
            raise FailedError(cause, "")
        opened = _open(records, record, refuse, may_prompt=False)
    except AgentvmError as error:
        reason = one_line(" ".join(error.cause.split()), 400).removesuffix(".")
        if not isinstance(error, FailedError) and attempts.count < _MAX_ATTEMPTS:
            progress.say(f"warning: run {record.id}'s pull request will be tried again later: {reason}")
            return
        with records.editing(record.id) as saved:
            saved.wants_pull_request = False
            saved.notes.append(f"{_NOT_OPENED}: {reason}. To open it: agentvm runs pr --stack {stack} {record.id}")
    else:
        progress.say(f"Run {record.id}'s pull request is {opened.url}")


class _Attempts:
    """Counts the attempts at a run's pull request as the size of a file, whose time is that of the last one."""

    def __init__(self, records: Records, record: Record) -> None:
        self._path = records.directory(record.id) / ".pull-request-attempts"

    @property
    def count(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @property
    def is_due(self) -> bool:
        if not (count := self.count):
            return True
        return abs(time.time() - self._path.stat().st_mtime) >= _FIRST_RETRY_SECONDS << (count - 1)

    def add(self) -> None:
        with self._path.open("ab") as tally:
            tally.write(b".")


def _lock(deployment: Deployment) -> FileLock:
    """Return the lock to hold from looking for a pull request until recording it, so that no two are opened."""
    return FileLock(deployment.files.private("runs", ".pull-requests.lock"))

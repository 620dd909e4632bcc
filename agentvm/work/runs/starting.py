"""Decides what a run starts from: the user's code, an earlier run's checkout, or the commits that came back from it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from agentvm.errors import InputError
from agentvm.guest import grants
from agentvm.guest.deployment import Deployment
from agentvm.work.code import push
from agentvm.work.code.push import Revision
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import Summary
from agentvm.work.runs import prompts, sessions, sources
from agentvm.work.runs.record import Boundary, Checkout, Record, Records, Window
from agentvm.work.runs.request import PlannedJob
from agentvm.work.runs.workspace import Workspace, checkout_name


class Starts:
    """Makes the records of one `run` command. Each names its commit, so the job is the same however long it waits."""

    def __init__(self, deployment: Deployment, *, dirty: bool, send: Sequence[str], in_guest: bool) -> None:
        self._deployment, self._records = deployment, Records(deployment.files)
        self._dirty, self._send, self._in_guest = dirty, send, in_guest
        self._pinned: dict[tuple[str, str | None, str | None], tuple[Revision, list[str]]] = {}

    def record(self, job: PlannedJob, run: str, boundary: Boundary, workspace: Workspace | None) -> Record:
        """`workspace` is None if the guest will be rolled back first, and so will have no earlier run's checkout."""
        earlier = job.resumes
        record = Record(
            id=run,
            guest=job.guest,
            machine=self._deployment.machine(job.guest).identity,
            prompt=job.prompt,
            checkout=Checkout(
                source=job.source.text,
                repository=job.source.path,
                name=checkout_name(job.source, run),
                declared=job.source.name if job.source.declared else None,
                commit=None,
            ),
            agent=job.agent,
            agent_session=earlier.agent_session if earlier else None,
            session=earlier.session if earlier else str(uuid.uuid4()),
            resumes=earlier.id if earlier else None,
            model=job.model,
            limits=job.limits,
            test=job.source.test,
            boundary=boundary,
            snapshot="",
            submitted=datetime.now(UTC),
        )
        if earlier:
            self._go_on(record, job, earlier, workspace)
        else:
            self._start_from_owners_code(record, job)
        declared, stack = job.source.declared, self._deployment.stack
        names = declared.setup_allow if declared and record.checkout.is_untouched else ()
        if names and grants.needs_grant(stack, job.guest, names):
            record.window = Window(names=list(names))
        return record

    def _start_from_owners_code(self, record: Record, job: PlannedJob) -> None:
        checkout, source = record.checkout, job.source
        checkout.is_untouched, checkout.branch = True, job.branch
        if source.url and self._in_guest:
            return
        if (key := (source.text, job.branch, job.start)) not in self._pinned:
            if job.branch:
                sources.select(source, job.branch)
            dirty, send = (False, ()) if source.url else (self._dirty, self._send)
            self._pinned[key] = push.pin(source.repository, job.start, dirty=dirty, send=send)
        checkout.revision, notes = self._pinned[key]
        checkout.commit, checkout.branch = checkout.revision.tip or None, checkout.revision.branch or None
        record.notes += notes

    def _go_on(self, record: Record, job: PlannedJob, earlier: Record, workspace: Workspace | None) -> None:
        past = self._records.of_session(earlier.session)
        refs, work = _latest_work(past)
        record.since = work.commit if work else None
        record.origin = earlier.origin or (earlier.checkout.commit if job.start else None)
        # An untouched checkout is made again, as only a new one is sure to hold none of an agent's files.
        may_stay = not (job.start or earlier.checkout.is_untouched) and job.guest == earlier.guest
        if may_stay and workspace and workspace.can_go_on(earlier, record.since):
            record.checkout = earlier.checkout.model_copy(update={"declared": record.checkout.declared})
            record.has_session = earlier.has_session
            return
        if job.start:
            self._start_from_owners_code(record, job)
            record.since = record.checkout.commit
            record.checkout.is_untouched = _is_owners(job.source.repository, record.checkout)
        else:
            record.checkout = _again(job, earlier.checkout, record.checkout.name, work, refs)
            if work:
                record.notes.append(f"It starts in a new checkout, made from what came back from run {earlier.id}.")
        record.has_session = bool(sessions.find(self._records, earlier.session))
        acted = [each for each in past if each.agent_acted]
        record.preface = prompts.preface(acted, has_session=record.has_session, is_edited=bool(job.start))


def _latest_work(past: Sequence[Record]) -> tuple[list[Summary], Summary | None]:
    """Return a conversation's newest refs and the main one, unless the user's own edits have replaced them since."""
    for record in reversed(past):
        if record.main_work:
            return record.work, record.main_work
        if record.since and record.since == record.checkout.commit:
            break
    return [], None


def _is_owners(repository: Repository, checkout: Checkout) -> bool:
    """Return whether a checkout starts from code that the user has taken into their own history."""
    if not (revision := checkout.revision):
        return True  # The guest clones the URL.
    if revision.tip != (checkout.commit or "") or not repository.commits_among(filter(None, [revision.head])):
        return not revision.tip
    own = ("--branches", "--remotes", *filter(None, [repository.head()]))
    return not repository.read("rev-list", "-1", revision.head, "--not", *own)


def _again(job: PlannedJob, earlier: Checkout, name: str, work: Summary | None, refs: Sequence[Summary]) -> Checkout:
    """Return a new checkout that is as an earlier one was when it was last collected."""
    checkout, repository = earlier.model_copy(update={"name": name}), job.source.repository
    checkout.declared = job.source.name if job.source.declared else None
    if not work and (earlier.revision or earlier.is_untouched or not earlier.commit):
        checkout.is_untouched |= _is_owners(repository, checkout)
        return checkout
    commit = work.commit if work else str(earlier.commit)
    if not repository.commits_among([commit]):
        cause = f"the commit {commit[:12]} is neither in the guest nor in {job.source.path}"
        raise InputError(cause, "name the commit to go on from with --from")
    revision = push.revision_of(repository, commit, earlier.branch or "main")
    # Each label follows refs/agentvm/GUEST/CHECKOUT/.
    labels = [each.ref.split("/", 4)[-1] for each in refs if each.commit == revision.head and not each.submodule]
    branches = [label.removeprefix("heads/") for label in labels if label.startswith("heads/")]
    checkout.revision = (
        replace(revision, branch=branches[0]) if branches and revision.branch not in branches else revision
    )
    checkout.is_untouched = not work
    return checkout

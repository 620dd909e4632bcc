"""Bring home all that a run left: its events, its work, and what the gateway saw of it."""

import math
import shlex
import shutil
from datetime import UTC, datetime, timedelta

from agentvm import files
from agentvm.errors import AgentvmError, FailedError, InputError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.text import printable, tail
from agentvm.work.code import remote
from agentvm.work.code.inventory import Inventory
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.pull import pull
from agentvm.work.code.repository import Repository
from agentvm.work.code.summary import Summary
from agentvm.work.runs import claude, masking, traffic
from agentvm.work.runs.events import Event, RunSummary, harmless, one_line
from agentvm.work.runs.queue import LONGEST_TRANSCRIPT, JobState, Queue, Report
from agentvm.work.runs.record import Outcome, Record, Records

_MOST_REFS = 20
_PATIENCE = 1800


class NoRoomError(FailedError):
    """This computer's disk cannot take a run's output, which stays in the guest."""


class Collector:
    """One guest's. A lost connection leaves a run as it was, to be collected the next time."""

    def __init__(self, deployment: Deployment, guest: str) -> None:
        self._deployment, self._guest = deployment, guest
        self._records = Records(deployment.files)
        self.queue = Queue(self._connect(ADMIN))

    def collect(self) -> tuple[list[Record], dict[str, JobState], AgentvmError | None]:
        """Returns the runs that it collected, the state of those that go on, and why any other was left."""
        with self._records.lock(self._guest):
            if not (waiting := self._records.open(self._guest)):
                return [], {}, None
            report, collected, left = self.queue.report([record.id for record in waiting]), [], None
            for record in [record for record in waiting if report.jobs[record.id].is_over]:
                try:
                    self._complete(record, report)
                except NoRoomError as error:
                    left = error
                    continue
                self._records.save(record)
                collected.append(record)
            if collected:
                self.queue.forget([record.id for record in collected])
        return collected, {run: job for run, job in report.jobs.items() if not job.is_over}, left

    def _complete(self, record: Record, report: Report) -> None:
        job, story, changed, output = report.jobs[record.id], RunSummary(), None, ""
        if job.started is not None:
            now, began = datetime.now(UTC), report.ago(job.started)
            span = began, min(report.ago(job.ended or report.now), began)
            record.started, record.ended = (now - timedelta(seconds=ago) for ago in span)
            self._observe(record, *span)
            story = self._keep_output(record, job)
            self._tell(record, story)
            changed = self._fetch(record, story.prepared)
            if changed is False:
                output = self._ignored_output(record, float((story.prepared and story.prepared.time) or job.started))
        record.outcome, record.detail = claude.judge(record, job, story, changed=changed)
        if output and record.outcome in (Outcome.NO_CHANGES, Outcome.BLOCKED):
            record.outcome, record.detail = Outcome.NOT_FETCHED, f"it finished, and no pull brings its work: {output}"
        if output:
            record.notes.append(
                f"To bring it here: agentvm salvage --stack {self._deployment.files.name} {self._guest}"
            )
        log = self._records.log(record.id)
        if job.status and not story.result and log.exists() and (said := tail(log.read_bytes())):
            record.detail += f": {one_line(said, 300)}"

    def _observe(self, record: Record, began: float, ended: float) -> None:
        if not self._deployment.gateway:
            return
        ago = math.ceil(began) + traffic.MARGIN, max(math.floor(ended) - traffic.MARGIN, 0)
        try:
            gateway = self._deployment.ask_gateway()
            entries = list(gateway.log(self._guest, denied=False, count=traffic.MOST_ENTRIES, ago=ago))
        except UnreachableError as error:  # The work matters more.
            record.notes.append(f"The hosts that it reached are not known: {one_line(error.cause, 300)}")
            return
        record.hosts = traffic.hosts_in(entries, self._deployment.files.name, self._guest)
        if len(entries) >= traffic.MOST_ENTRIES:
            record.notes.append(f"The hosts are those of its last {traffic.MOST_ENTRIES} connections only.")

    def _keep_output(self, record: Record, job: JobState) -> RunSummary:
        story, directory, path = RunSummary(), self._records.directory(record.id), self._records.transcript(record.id)
        path.unlink(missing_ok=True)  # Of a collection that was cut short.
        log = printable(self.queue.log(record.id).decode(errors="replace")).encode()
        room, size = files.room(directory) - len(log), 0
        with files.needing_room(), path.open("wb") as transcript:

            def take(line: bytes) -> None:
                nonlocal size
                story.add(Event.parse(line))
                if size <= LONGEST_TRANSCRIPT:
                    size += len(kept := harmless(line))
                    if size <= min(room, LONGEST_TRANSCRIPT):
                        transcript.write(kept)

            whole = self.queue.follow(record.id, take, timeout=_PATIENCE)
        if (needed := min(size, LONGEST_TRANSCRIPT)) > room:
            path.unlink()
            raise NoRoomError(
                f"run {record.id}'s output is {(needed + len(log)) >> 10} KiB, which is over a quarter of the "
                f"{shutil.disk_usage(directory).free >> 10} KiB that are free on the disk of {directory}",
                "make room there, and run `agentvm runs`; the guest keeps the run until then",
            )
        if job.truncated or not whole or size > LONGEST_TRANSCRIPT:
            why = "the guest's disk had no room for it" if job.disk_full else "it was too long to keep"
            record.notes.append(f"The transcript is cut short: {why}.")
        files.sync(path)  # The guest's copy is deleted next.
        files.write(self._records.log(record.id), log, 0o600)
        return story

    def _tell(self, record: Record, story: RunSummary) -> None:
        if story.prepared and not record.has_session:  # This is the run that was set up.
            record.checkout.prepared, record.checkout.prepared_tips = story.prepared.commit, story.prepared.tips or []
        record.has_session |= story.has_session
        record.tool_calls, record.tool_call_count = list(story.calls.values()), story.call_count
        if story.has_session and story.mode != "bypassPermissions":
            record.notes.append("A setting in the guest kept Claude Code from skipping permissions.")
        if not (result := story.result):
            return
        record.answer, record.turns = "" if result.is_error else result.words, result.num_turns
        if result.total_cost_usd is not None:
            # Claude Code counts from the start of the session.
            earlier = [each.session_cost_usd or 0 for each in self._records.all() if each.session == record.session]
            record.session_cost_usd = result.total_cost_usd
            record.cost_usd = round(max(result.total_cost_usd - max(earlier), 0), 6)

    def _fetch(self, record: Record, before: Event | None) -> bool | None:
        """Whether this run's agent did any work, or None if it could not be had."""
        checkout, ledger = record.checkout, Ledger.of(self._deployment.files, self._guest, for_runs=True)
        guest = self._connect(DEV)
        try:
            pulled = pull(
                Repository(checkout.repository), guest, ledger, name=checkout.name, since=checkout.commit or ""
            )
        except (FailedError, InputError) as error:
            options = f"--stack {self._deployment.files.name} --guest {self._guest} --name {checkout.name}"
            again = f"agentvm pull {shlex.quote(str(checkout.repository))} {options}"
            record.notes.append(f"Its work was not fetched: {one_line(error.cause, 300)}. To try again: {again}")
            return None
        work, changed = self._own_work(record, pulled.refs, before.tips if before else None)
        record.work = [masking.masked_summary(summary, record.passed) for summary in work[:_MOST_REFS]]
        record.notes += [f"{len(work) - _MOST_REFS} more refs were fetched beside these."] if work[_MOST_REFS:] else []
        record.notes += [f"Left in the guest: {left}" for left in pulled.left[:_MOST_REFS]]
        return changed

    def _own_work(self, record: Record, refs: list[Summary], before: list[str] | None) -> tuple[list[Summary], bool]:
        """Return what there is to review, and whether this run had a part in it.

        `before` has the commits that the agent found, if the guest said.
        """
        set_up = {record.checkout.prepared, *record.checkout.prepared_tips}
        work = [summary for summary in refs if summary.commit_count and summary.commit not in set_up]
        reported = {each.commit for run in self._records.all() if run.session == record.session for each in run.work}
        added = {summary.commit for summary in work} - (reported if before is None else set(before))
        dropped = set(before or ()) - set_up - {summary.commit for summary in refs}
        if work and (added or dropped):
            return work, True
        return [summary for summary in work if summary.commit not in reported], False

    def _ignored_output(self, record: Record, since: float) -> str:
        """Name the files that the agent wrote, that are no cache, and that git has not got."""
        guest, name = self._connect(DEV), record.checkout.name
        held = Ledger.of(self._deployment.files, self._guest).held()
        try:
            found = Inventory(guest, held, remote.survey(guest, held, name), name).written_since(since)
        except FailedError as error:
            return f"its checkout cannot be searched: {one_line(error.cause, 200)}"
        return one_line(", ".join(finding.what for finding in found), 300)

    def _connect(self, user: str) -> Ssh:
        return self._deployment.connect(self._deployment.machine(self._guest), user)

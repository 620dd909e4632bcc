"""Collects a finished run from its guest: its transcript, its work, and the hosts that the gateway saw it contact."""

import math
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from agentvm import files
from agentvm.agents import AGENTS
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest import grants
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import ALLOWED, LogEntry, can_be_allowed
from agentvm.guest.ssh.connection import ADMIN
from agentvm.text import one_line, printable, tail
from agentvm.work.runs import outcome, testing, window
from agentvm.work.runs.events import to_ascii_json
from agentvm.work.runs.fetching import Fetcher
from agentvm.work.runs.queue import MAX_TRANSCRIPT_BYTES, JobState, Queue, QueueReport
from agentvm.work.runs.record import Contact, Hosts, Outcome, Record, Records
from agentvm.work.runs.summary import RunSummary

_MAX_HOSTS = 200
_TRANSCRIPT_TIMEOUT = 1800
_MAX_LOG_ENTRIES = 100_000
_LOG_MARGIN = 3  # Seconds of extra gateway log to read before and after a run, to allow for timing error.


class NoRoomError(FailedError):
    """This computer's disk has too little space for a run's output, so the run stays in the guest."""


class Collector:
    """Collects one guest's runs. If the connection is lost, a run stays in the guest until the next attempt."""

    def __init__(self, deployment: Deployment, guest: str) -> None:
        self._deployment, self._guest = deployment, guest
        self._records, self._stack_name = Records(deployment.files), deployment.files.name
        self.queue = Queue(deployment.connect(deployment.machine(guest), ADMIN))

    def collect(self) -> tuple[list[Record], QueueReport, AgentvmError | None]:
        """Collect the finished runs, and let the waiting ones go on. Return them, the report, and any obstacle.

        An obstacle is an error that holds up one run, such as a NoRoomError. It does not hold up the others.
        """
        with self._records.lock(self._guest):
            if not (sent := self._records.sent(self._guest)):
                return [], QueueReport(now=0, jobs={}), None
            report, collected, obstacle = self.queue.report([record.id for record in sent]), [], None
            ended = []
            for record in sent:
                try:
                    if (job := report.jobs[record.id]).is_over:
                        self._end_grants(record, job)
                        ended.append(record)
                    else:
                        window.serve(self._deployment, self.queue, record, job)
                except AgentvmError as error:
                    obstacle = error
            for record in ended:
                try:
                    collected += self._settle(record, report)
                except NoRoomError as error:
                    obstacle = error
        return collected, report, obstacle

    def _settle(self, record: Record, report: QueueReport) -> list[Record]:
        """Take a job that is over out of the guest's queue. Return its record, unless it is to be sent again."""
        if report.jobs[record.id].must_be_sent_again:
            record.is_held = True
        else:
            self._fill_record(record, report)
        self._records.save(record)
        self.queue.forget([record.id])
        return [] if record.is_held else [record]

    def _end_grants(self, record: Record, job: JobState) -> None:
        # A guest could falsely say that a job never started, to keep a window that it has been given.
        if not job.must_be_sent_again or (record.window and record.window.ends):
            window.close(self._deployment, record, is_over=True)
        if record.granted:
            grants.revoke(self._deployment, self._guest, record.grant_label)

    def _fill_record(self, record: Record, report: QueueReport) -> None:
        job, events, changed, output = report.jobs[record.id], RunSummary(record.agent), None, ""
        if job.started is not None:
            now, began = datetime.now(UTC), report.ago(job.started)
            span = began, min(report.ago(job.ended or report.now), began)
            record.started, record.ended = (now - timedelta(seconds=ago) for ago in span)
            self._record_hosts(record, *span)
            events = self._save_output(record, job)
            self._record_summary(record, events)
            changed, output = self._fetch(record, job, events)
        record.outcome, record.detail = outcome.judge(record, job, events, changed=changed)
        if output and record.outcome in (Outcome.NO_CHANGES, Outcome.BLOCKED):
            record.outcome, record.detail = Outcome.NOT_FETCHED, f"it finished, and no pull brings its work: {output}"
        if output:
            record.notes.append(f"To bring it here: agentvm salvage --stack {self._stack_name} {self._guest}")
        log = self._records.log(record.id)
        if job.status and not events.ended and log.exists() and (last_line := tail(log.read_bytes())):
            record.detail += f": {one_line(last_line, 300)}"

    def _fetch(self, record: Record, job: JobState, events: RunSummary) -> tuple[bool | None, str]:
        """Return whether the agent changed anything, or None if that is unknown, and what it wrote that git ignores."""
        fetcher, stack = Fetcher(self._deployment, record), self._deployment.stack
        declared = stack.repos.get(record.checkout.declared or "")
        # If the agent did not start, whatever matches is an earlier run's.
        wrote_artifacts = fetcher.artifacts(declared.artifacts if declared and events.started else ())
        changed = fetcher.work(events.prepared, job.result)
        # After a power cut, the guest has not masked the secrets in the conversation.
        has_secrets = record.passed or stack.guests[self._guest].secrets
        if events.started and not (job.state == "interrupted" and has_secrets):
            fetcher.session()
        if changed is not None:
            self._record_tests(record, job, record.test or (declared.test.strip() if declared else ""))
        if job.setup_status:
            record.notes.append(f"The set-up exited with status {job.setup_status}, and the agent went on without it.")
        if changed is not False or wrote_artifacts:
            return changed if changed is None else True, ""
        return False, fetcher.ignored_files(float((events.prepared and events.prepared.time) or job.started or 0))

    def _record_tests(self, record: Record, job: JobState, script: str) -> None:
        if record.work and script:
            record.tests, log = testing.judge(record, job, script), self.queue.test_log(record.id)
        elif record.since and (tested := [each for each in self._earlier(record) if each.work]):
            # The work is as an earlier run left it, and so is the verdict.
            path = self._records.test_log(tested[-1].id)
            record.tests = tested[-1].tests if tested[-1].result == record.since else None
            log = path.read_bytes() if record.tests and path.exists() else b""
        else:
            return
        if log:
            files.write(self._records.test_log(record.id), printable(log.decode(errors="replace")), 0o600)

    def _earlier(self, record: Record) -> list[Record]:
        return [each for each in self._records.of_session(record.session) if each.id != record.id]

    def _record_hosts(self, record: Record, began: float, ended: float) -> None:
        """Record the hosts that the guest contacted between `began` and `ended`, both in seconds before now."""
        if not self._deployment.gateway:
            return
        ago = math.ceil(began) + _LOG_MARGIN, max(math.floor(ended) - _LOG_MARGIN, 0)
        try:
            gateway = self._deployment.gateway_client()
            entries = list(gateway.log(self._guest, denied=False, count=_MAX_LOG_ENTRIES, ago=ago))
        except UnreachableError as error:  # A missing log must not stop the work from being collected.
            record.notes.append(f"The hosts that it reached are not known: {one_line(error.cause, 300)}")
            return
        record.hosts = summarize_hosts(entries, self._stack_name, self._guest, record.started)
        if len(entries) >= _MAX_LOG_ENTRIES:
            record.notes.append(f"The hosts are those of its last {_MAX_LOG_ENTRIES} connections only.")

    def _save_output(self, record: Record, job: JobState) -> RunSummary:
        events = RunSummary(record.agent)
        directory, path = self._records.directory(record.id), self._records.transcript(record.id)
        path.unlink(missing_ok=True)  # An interrupted collection may have left a partial transcript.
        log = printable(self.queue.log(record.id).decode(errors="replace")).encode()
        room, size = files.guest_write_limit(directory) - len(log), 0
        with files.explain_full_disk(), path.open("wb") as transcript:

            def save_line(line: bytes) -> None:
                nonlocal size
                events.add(line)
                if size <= MAX_TRANSCRIPT_BYTES:
                    size += len(kept := to_ascii_json(line))
                    if size <= min(room, MAX_TRANSCRIPT_BYTES):
                        transcript.write(kept)

            is_complete = self.queue.follow(record.id, save_line, timeout=_TRANSCRIPT_TIMEOUT)
        if (needed := min(size, MAX_TRANSCRIPT_BYTES)) > room:
            path.unlink()
            raise NoRoomError(
                f"run {record.id}'s output is {(needed + len(log)) >> 10} KiB, which is over a quarter of the "
                f"{shutil.disk_usage(directory).free >> 10} KiB that are free on the disk of {directory}",
                "make room there, and run `agentvm runs`; the guest keeps the run until then",
            )
        if job.truncated or not is_complete or size > MAX_TRANSCRIPT_BYTES:
            why = "the guest's disk had no room for it" if job.disk_full else "it was too long to keep"
            record.notes.append(f"The transcript is cut short: {why}.")
            record.notes.append("What the record counts from the transcript may be too low.")
        files.sync(path)  # The transcript must be on disk before the guest deletes its copy.
        files.write(self._records.log(record.id), log, 0o600)
        return events

    def _record_summary(self, record: Record, events: RunSummary) -> None:
        if events.prepared and (record.checkout.is_untouched or not record.has_session):
            record.checkout.prepared = events.prepared.commit
            record.checkout.prepared_tips = events.prepared.tips or []
        record.checkout.is_untouched &= not (events.prepared or events.started)
        record.tool_calls, record.tool_call_count = list(events.calls.values()), events.call_count
        record.answer = events.ended.text if events.ended and events.ended.ending == "finished" else ""
        self._record_spending(record, events)
        if events.started:
            record.has_session, record.agent_session = True, events.started.session or record.agent_session
            record.notes += filter(None, [events.started.warning])

    def _record_spending(self, record: Record, events: RunSummary) -> None:
        spent, cost = events.spent, events.spent.cost_usd
        if spent.session_cost_usd is not None:
            costs = [each.session_cost_usd for each in self._earlier(record) if each.session_cost_usd]
            cost = max(spent.session_cost_usd - (costs[-1] if costs and record.has_session else 0), 0)
        record.turns, record.tokens, record.session_cost_usd = spent.turns, spent.tokens, spent.session_cost_usd
        if spent.session_tokens is not None:
            session = record.agent_session if record.has_session else None
            continued = [each for each in self._earlier(record) if session and each.agent_session == session]
            record.tokens = max(spent.session_tokens - sum(each.tokens or 0 for each in continued), 0)
        record.cost_usd = None if cost is None else round(cost, 6)
        missing = [name for name, value in (("cost", cost), ("turns", spent.turns)) if value is None]
        if missing and events.ended and events.ended.ending == "finished":
            record.notes.append(f"{AGENTS[record.agent].title} reported no {' or '.join(missing)}.")


def summarize_hosts(entries: Iterable[LogEntry], stack: str, guest: str, start: datetime | None = None) -> Hosts:
    """Count the hosts that a run reached and was denied, from its entries in the gateway's log."""
    found: dict[tuple[str, str], Contact] = {}
    for entry in entries:
        at = max(round((entry.time - start).total_seconds()), 0) if start else None
        first = Contact(name=entry.name, verdict=entry.verdict, count=0, first=at)
        contact = found.setdefault((entry.name, entry.verdict), first)
        contact.count, contact.last = contact.count + 1, at
    contacts = sorted(found.values(), key=lambda contact: -contact.count)
    denied = [contact for contact in contacts if contact.verdict != ALLOWED][:_MAX_HOSTS]
    for contact in denied:
        if can_be_allowed(contact.name, contact.verdict):
            contact.allow = f"agentvm allow --stack {stack} --guest {guest} {contact.name}"
    return Hosts(reached=[contact for contact in contacts if contact.verdict == ALLOWED][:_MAX_HOSTS], denied=denied)

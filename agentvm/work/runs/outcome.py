"""Works out how a run ended."""

from agentvm.agents import AGENTS
from agentvm.spec.work import format_duration
from agentvm.text import one_line
from agentvm.work.runs.queue import DISK_FULL_FIX, SETUP_STEP, JobState
from agentvm.work.runs.record import Outcome, Record
from agentvm.work.runs.summary import RunSummary


def judge(record: Record, job: JobState, summary: RunSummary, *, changed: bool | None) -> tuple[Outcome, str]:
    """Return a run's outcome and a detail for the user. `changed` is None if the run's work could not be fetched.

    An agent's exit status is not enough: it can be 0 after an interrupt, and when every tool call was denied.
    """
    outcome, detail = _classify_ending(record, job, summary, changed)
    if job.disk_full:
        detail = "; ".join(filter(None, [detail, f"the guest's disk is full: {DISK_FULL_FIX}"]))
    return outcome, detail


def _classify_ending(record: Record, job: JobState, summary: RunSummary, changed: bool | None) -> tuple[Outcome, str]:
    if job.state == "unknown":
        return Outcome.LOST, "the guest knows nothing of it: it was rolled back or rebuilt, or never got the job"
    if job.state == "interrupted":
        return Outcome.INTERRUPTED, "the guest went down under it"
    if job.state == "stopped" or job.cause == "stopped":
        return Outcome.STOPPED, "it was told to stop"
    if job.cause == "time-limit" and (retry := summary.retry):
        outcome = Outcome.USAGE_LIMIT if retry.is_usage_limit else Outcome.API_ERROR
        return outcome, f"the API was still failing ({one_line(retry.cause or 'unknown', 60)}) when its time ran out"
    if job.cause == "time-limit":
        during = " during the set-up" if job.step == SETUP_STEP else ""
        return Outcome.TIME_LIMIT, f"its {format_duration(record.limits.seconds)} ran out{during}"
    if job.cause == "error":
        return Outcome.FAILED, f"it could not be run: {one_line(job.step, 200)}" if job.step else "it was not started"
    if job.step == SETUP_STEP:
        return Outcome.SETUP_FAILED, f"the set-up exited with status {job.status}"
    if not (ended := summary.ended):
        return Outcome.FAILED, f"{AGENTS[record.agent].title} exited with status {job.status}, and gave no result"
    if ended.ending != "finished":
        return Outcome(ended.ending), one_line(ended.text, 300)
    if job.status:
        return Outcome.FAILED, one_line(ended.text, 300)
    if changed is None:
        return Outcome.NOT_FETCHED, "it finished, and its work is still in the guest"
    denied = f"{summary.denials} tool call(s) were denied"
    if changed:
        return Outcome.DONE, f"it finished, though {denied}" if summary.denials else ""
    if summary.denials:
        return Outcome.BLOCKED, f"it changed nothing, and {denied}"
    return Outcome.NO_CHANGES, "it finished, and changed nothing"

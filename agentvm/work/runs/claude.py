"""Builds the commands that run Claude Code in a guest, and works out each run's outcome."""

import json
from collections.abc import Collection, Mapping, Sequence

from agentvm.agents.agent import Launch as Guardrails
from agentvm.agents.claude import served_settings
from agentvm.errors import FailedError
from agentvm.spec.work import format_duration
from agentvm.work.runs.events import Event, RunSummary, one_line
from agentvm.work.runs.queue import DISK_FULL_FIX, SETUP_STEP, JobState, JobStep, Queue
from agentvm.work.runs.record import Outcome, Record

CARRY_ON = "You were cut off. Look at the state of the work, and carry on with it."

_HEADLESS_COMMAND = ["claude", "--print", "--output-format", "stream-json", "--verbose"]
_SYSTEM_PROMPT = (
    "You run unattended: nobody can answer a question, so decide and say what you decided. "
    "Commit your work on the current branch, and do not push. The owner fetches and reviews it afterwards."
)
_GATEWAY_REFUSAL = "agentvm's gateway refused"
_RECALLED_RUNS = 5
# Claude Code then retries for as long as the run may last, waits out a subscription's limit, and lets subagents finish.
_UNATTENDED = {"CLAUDE_CODE_RETRY_WATCHDOG": "1", "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "0"}


def step(
    record: Record,
    variables: Mapping[str, str],
    secrets: Collection[str] = (),
    guardrails: Guardrails = Guardrails(),  # noqa: B008
) -> JobStep:
    """Return the step that runs Claude Code. `secrets` names the variables to mask."""
    options = {
        "--resume" if record.has_session else "--session-id": record.session,
        "--append-system-prompt": _SYSTEM_PROMPT,
        "--model": record.model,
        "--max-turns": record.limits.turns,
        "--max-budget-usd": record.limits.cost_usd,
    }
    given = [f"{name}={value}" for name, value in options.items() if value]
    command = [*_HEADLESS_COMMAND, "--dangerously-skip-permissions", *guardrails.options, *given]
    variables = {**_UNATTENDED, **variables, **guardrails.variables}
    return JobStep("claude", command, record.preface + record.prompt, "events", variables, sorted(secrets))


def preface(acted: Sequence[Record], *, has_session: bool, is_edited: bool) -> str:
    """Return what to tell an agent that goes on in a new checkout. `acted` lists the earlier runs that did anything."""
    if not acted:
        return ""
    state = "The owner may have edited your work" if is_edited else "It has your work, but no ignored file"
    lines = [f"You are now in a new checkout. {state}: see `git log`."]
    for record in () if has_session else acted[-_RECALLED_RUNS:]:
        lines += [f"You were asked earlier: {record.prompt}", f"You answered: {record.answer or 'nothing'}"]
    return "".join(f"> {line}\n" for line in "\n".join(lines).splitlines()) + "\n"


def prompt_after(unsent_prompt: str, prompt: str) -> str:
    """Return a resumed run's prompt: `unsent_prompt`, which the agent never acted on, followed by the new `prompt`."""
    return "\n\n".join(dict.fromkeys(each for each in (unsent_prompt, prompt) if each != CARRY_ON)) or CARRY_ON


def sign_in_check(variables: Mapping[str, str]) -> JobStep:
    """Return a step that makes a small real request, for which Claude Code renews a sign-in that is running out."""
    command = [*served_settings.COMMAND, "--max-turns=1", "--model=haiku", "--system-prompt=Answer with one word."]
    given = {**variables, **served_settings.SAFE_MODE, "CLAUDE_CODE_MAX_RETRIES": "0"}
    messages = served_settings.QUESTION + json.dumps({"type": "user", "message": {"role": "user", "content": "Ready?"}})
    return JobStep("claude", command, f"{messages}\n", "events", given, sorted(variables))


def require_sign_in(queue: Queue, guest: str, variables: Mapping[str, str]) -> served_settings.Policy | None:
    """Raise unless Claude Code can use its API, and return the policy that it has with this credential."""
    output = queue.once(sign_in_check(variables))
    summary = RunSummary()
    for line in output.splitlines():
        summary.add(Event.parse(line))
    if not (result := summary.result):
        raise FailedError(f"Claude Code does not start in {guest}", f"see `agentvm exec {guest} -- claude -p hello`")
    message = one_line(result.text, 200)
    if _GATEWAY_REFUSAL in result.text:
        raise FailedError(
            f"Claude Code cannot use its API in {guest}: {one_line(result.text, 300)}", "see `agentvm status`"
        )
    if summary.error == "authentication_failed" or result.api_error_status in (401, 403):
        raise FailedError(
            f"Claude Code cannot authenticate in {guest}: {message}",
            "pass `--env CLAUDE_CODE_OAUTH_TOKEN` from `claude setup-token`, sign in under `agentvm ssh`, "
            "or give the guest `api_key: true`",
        )
    if result.terminal_reason == "api_error" and not result.api_error_status:
        raise FailedError(
            f"Claude Code cannot reach its API from {guest}: {message}",
            f"see `agentvm log {guest} --denied`; the guest's list needs `anthropic`",
        )
    return served_settings.read_answer(output)


def judge(record: Record, job: JobState, summary: RunSummary, *, changed: bool | None) -> tuple[Outcome, str]:
    """Return a run's outcome and a detail for the user. `changed` is None if the run's work could not be fetched.

    Claude Code's exit status is not enough: it is 0 after an interrupt, and when every tool call was denied.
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
        outcome = Outcome.USAGE_LIMIT if retry.error == "rate_limit" else Outcome.API_ERROR
        return outcome, f"the API was still failing ({one_line(retry.error or 'unknown', 60)}) when its time ran out"
    if job.cause == "time-limit":
        during = " during the set-up" if job.step == SETUP_STEP else ""
        return Outcome.TIME_LIMIT, f"its {format_duration(record.limits.seconds)} ran out{during}"
    if job.cause == "error":
        return Outcome.FAILED, f"it could not be run: {one_line(job.step, 200)}" if job.step else "it was not started"
    if job.step == SETUP_STEP:
        return Outcome.SETUP_FAILED, f"the set-up exited with status {job.status}"
    if not summary.result:
        return Outcome.FAILED, f"Claude Code exited with status {job.status}, and gave no result"
    if summary.result.is_error is not False or job.status:
        return _failure_outcome(summary.result, summary.error), one_line(summary.result.text, 300)
    if changed is None:
        return Outcome.NOT_FETCHED, "it finished, and its work is still in the guest"
    denied = f"{summary.denials} tool call(s) were denied"
    if changed:
        return Outcome.DONE, f"it finished, though {denied}" if summary.denials else ""
    if summary.denials:
        return Outcome.BLOCKED, f"it changed nothing, and {denied}"
    return Outcome.NO_CHANGES, "it finished, and changed nothing"


def _failure_outcome(result: Event, error: str | None) -> Outcome:
    if result.terminal_reason == "max_turns":
        return Outcome.TURN_LIMIT
    if result.terminal_reason == "budget_exhausted":
        return Outcome.COST_LIMIT
    if result.terminal_reason != "api_error":
        return Outcome.FAILED
    # An API key's spending limit is reported as a plain HTTP 400, so only the message identifies it.
    out_of_quota = result.api_error_status == 429 or error == "billing_error" or "usage limit" in result.text.lower()
    is_over_budget = f"{_GATEWAY_REFUSAL} this (over-budget)" in result.text
    return Outcome.USAGE_LIMIT if out_of_quota or is_over_budget else Outcome.API_ERROR

"""How Claude Code is started, and how its ending is judged."""

from collections.abc import Collection, Mapping

from agentvm.errors import FailedError
from agentvm.spec.work import CREDENTIALS, format_duration
from agentvm.work.code import remote
from agentvm.work.runs.events import Event, RunSummary, one_line
from agentvm.work.runs.queue import MAKE_ROOM, JobState, Queue, Step
from agentvm.work.runs.record import Outcome, Record

CARRY_ON = "You were cut off. Look at the state of the work, and carry on with it."

_HEADLESS = ["claude", "--print", "--output-format", "stream-json", "--verbose"]
_BRIEFING = (
    "You run unattended: nobody can answer a question, so decide and say what you decided. "
    "Commit your work on the current branch, and do not push. The owner fetches and reviews it afterwards."
)
_SETUP = "set-up"


def steps(record: Record, setup: str, variables: Mapping[str, str], secrets: Collection[str] = ()) -> list[Step]:
    """`secrets` names some of the variables."""
    limits, continues = record.limits, record.has_session
    options = {
        "--resume" if continues else "--session-id": record.session,
        "--append-system-prompt": _BRIEFING,
        "--model": record.model,
        "--max-turns": limits.turns,
        "--max-budget-usd": limits.cost_usd,
    }
    given = [f"{name}={value}" for name, value in options.items() if value]
    command = [*_HEADLESS, "--dangerously-skip-permissions", *given]
    agent = Step("claude", command, record.prompt, "events", dict(variables), sorted(secrets))
    order = ["prepared", record.checkout.name, "" if record.resumes else "new"]
    prepared = Step(_SETUP, remote.command("workspace", order), output="events")
    if continues or not setup.strip():
        return [prepared, agent] if record.resumes else [agent]
    # A repository's install scripts have no use for the user's account.
    plain = {name: value for name, value in variables.items() if name not in CREDENTIALS}
    return [Step(_SETUP, ["bash", "-e", "-c", setup], variables=plain, secrets=agent.secrets), prepared, agent]


def prompt_after(unheard: str, prompt: str) -> str:
    """Return the prompt for a run that resumes one whose own prompt the agent never acted on."""
    return "\n\n".join(dict.fromkeys(each for each in (unheard, prompt) if each != CARRY_ON)) or CARRY_ON


def require_sign_in(queue: Queue, guest: str, variables: Mapping[str, str]) -> None:
    """By one tiny request, since a credential that is there may have expired."""
    command = [*_HEADLESS, "--tools=", "--max-turns=1", "--model=haiku", "--no-session-persistence"]
    command += ["--system-prompt=Answer with one word."]
    given = {**variables, "CLAUDE_CODE_MAX_RETRIES": "0"}
    output = queue.once(Step("claude", command, "Ready?", "events", given, sorted(variables)))
    story = RunSummary()
    for line in output.splitlines():
        story.add(Event.parse(line))
    if not (result := story.result):
        raise FailedError(f"Claude Code does not start in {guest}", f"see `agentvm exec {guest} -- claude -p hello`")
    said = one_line(result.words, 200)
    if story.error == "authentication_failed" or result.api_error_status in (401, 403):
        raise FailedError(
            f"Claude Code cannot authenticate in {guest}: {said}",
            "pass `--env CLAUDE_CODE_OAUTH_TOKEN` from `claude setup-token`, sign in under `agentvm ssh`, "
            "or give the guest `api_key: true`",
        )
    if result.terminal_reason == "api_error" and not result.api_error_status:
        raise FailedError(
            f"Claude Code cannot reach its API from {guest}: {said}",
            f"see `agentvm log {guest} --denied`; the guest's list needs `anthropic`",
        )


def judge(record: Record, job: JobState, story: RunSummary, *, changed: bool | None) -> tuple[Outcome, str]:
    """`changed` says whether work came back, and is None if it could not be fetched.

    The exit status says little: it is 0 after an interrupt, and with every tool denied.
    """
    outcome, detail = _judged(record, job, story, changed)
    if job.disk_full:
        detail = "; ".join(filter(None, [detail, f"the guest's disk is full: {MAKE_ROOM}"]))
    return outcome, detail


def _judged(record: Record, job: JobState, story: RunSummary, changed: bool | None) -> tuple[Outcome, str]:
    if job.state == "unknown":
        return Outcome.LOST, "the guest knows nothing of it: it was rolled back or rebuilt, or never got the job"
    if job.state == "interrupted":
        return Outcome.INTERRUPTED, f"the guest went down {'under it' if job.started else 'before its turn'}"
    if job.state == "stopped" or job.cause == "stopped":
        return Outcome.STOPPED, "it was told to stop"
    if job.cause == "time-limit":
        during = " during the set-up" if job.step == _SETUP else ""
        return Outcome.TIME_LIMIT, f"its {format_duration(record.limits.seconds)} ran out{during}"
    if job.cause == "error":
        return Outcome.FAILED, f"it could not be run: {one_line(job.step, 200)}" if job.step else "it was not started"
    if job.step == _SETUP:
        return Outcome.SETUP_FAILED, f"the set-up exited with status {job.status}"
    if not story.result:
        return Outcome.FAILED, f"Claude Code exited with status {job.status}, and gave no result"
    if story.result.is_error is not False or job.status:
        return _failure(story.result, story.error), one_line(story.result.words, 300)
    if changed is None:
        return Outcome.NOT_FETCHED, "it finished, and its work is still in the guest"
    if changed:
        return Outcome.DONE, f"it finished, though {story.denials} tool call(s) were denied" if story.denials else ""
    if story.denials:
        return Outcome.BLOCKED, f"it changed nothing, and {story.denials} tool call(s) were denied"
    return Outcome.NO_CHANGES, "it finished, and changed nothing"


def _failure(result: Event, error: str | None) -> Outcome:
    if result.terminal_reason == "max_turns":
        return Outcome.TURN_LIMIT
    if result.terminal_reason == "budget_exhausted":
        return Outcome.COST_LIMIT
    if result.terminal_reason != "api_error":
        return Outcome.FAILED
    # A key's own spending limit is a plain 400, and has only its words.
    spent = result.api_error_status == 429 or error == "billing_error" or "usage limit" in result.words.lower()
    return Outcome.USAGE_LIMIT if spent else Outcome.API_ERROR

"""The output of `agentvm run` and `agentvm runs`: live progress, the list of runs, and each run's result."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import typer

from agentvm import progress
from agentvm.agents import DEFAULT
from agentvm.cli.output import print_json, print_table
from agentvm.cli.pull import print_summary
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.operations import tend, watch
from agentvm.spec.work import format_duration
from agentvm.text import one_line, printable
from agentvm.work.runs import follow
from agentvm.work.runs.events import Transcript
from agentvm.work.runs.queue_summary import summary_lines
from agentvm.work.runs.record import Contact, Outcome, Record, Records

_NOT_RESUMABLE = (Outcome.DONE, Outcome.NO_CHANGES, Outcome.NOT_FETCHED)
CTRL_C_EXIT_STATUS = 130


def follow_to_end(deployment: Deployment, records: Sequence[Record], as_json: bool) -> None:
    """Print the runs' output until they end. Exit with a failure unless every run finished and brought work back."""
    ended: list[Record] = []
    try:
        with tend.meanwhile(deployment):
            for record, line in follow.follow(deployment, records):
                if line is not None:
                    progress.say(record.id + line if len(records) > 1 else line)
                    continue
                ended.append(record)
                if not as_json:
                    print_outcome(record, deployment.files.name)
    except KeyboardInterrupt:
        progress.say("\nDetached; the work goes on. See `agentvm runs`, `runs attach` and `runs stop`.")
        raise typer.Exit(CTRL_C_EXIT_STATUS) from None
    except UnreachableError as error:
        raise UnreachableError(error.cause, f"{error.fix}; then `agentvm runs attach`, as runs go on alone") from None
    if as_json:
        ended.sort(key=lambda record: record.submitted)
        print_json({"runs": [run_json(record, str(record.outcome)) for record in ended]})
    elif len(ended) > 1:
        print("", *summary_lines(ended), sep="\n")
    if not all(record.succeeded for record in ended):
        raise typer.Exit(FailedError.exit_status)


def say_what_needs_this_computer(deployment: Deployment, records: Sequence[Record]) -> None:
    held = [record.id for record in records if record.is_held]
    windows = [record.id for record in records if record.window]
    for ids, what in ((held, "roll a clean guest back for"), (windows, "open and close `setup_allow` for")):
        if ids:
            progress.say(f"This computer must stay awake to {what} {', '.join(ids)}.")
    if (held or windows) and not watch.is_watching(deployment.files):
        progress.say("warning: those runs wait until you start `agentvm runs watch`")
    if names := sorted({name for record in records if record.is_held for name in record.passed}):
        progress.say(f"The watcher needs {', '.join(names)} in its environment, as no value of --env is stored.")


def run_json(record: Record, state: str, reason: str | None = None) -> dict[str, object]:
    return {"state": state, "waits_for": reason, **record.model_dump(mode="json")}


def print_reasons(reasons: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(reasons.values()):
        print(printable(f"{', '.join(run for run in reasons if reasons[run] == reason)}: {reason}"))


def print_list(records: Sequence[Record], states: Mapping[str, str], stacks: Mapping[str, str] | None = None) -> None:
    """`states` has each run's state by its id, and `stacks` its stack, if they are from several."""
    has_others = any(record.agent != DEFAULT.name for record in records)
    rows = [
        (
            record.id,
            _format_time(record.submitted),
            *([stacks[record.id]] if stacks else []),
            record.guest,
            *[record.agent] * has_others,
            record.repository_name,
            states[record.id],
            record.tests.outcome + " !" * bool(record.tests.changed) if record.tests else "",
            _format_elapsed(record),
            _format_dollars(record.cost_usd),
            one_line(record.prompt.partition("\n")[0], 50),
        )
        for record in records
    ]
    print_table(
        (
            "id",
            "queued",
            *["stack"] * bool(stacks),
            "guest",
            *["agent"] * has_others,
            "repo",
            "state",
            "tests",
            "took",
            "cost",
            "prompt",
        ),
        rows,
    )


def print_outcome(record: Record, stack: str) -> None:
    """Print how a run ended, the work that it brought back, and what to do next."""
    agent = record.agent if record.comparison or record.agent != DEFAULT.name else ""
    tokens = f"{record.tokens:,} tokens" if record.tokens and record.cost_usd is None else ""
    parts = [agent, _format_elapsed(record), _format_turns(record.turns), tokens, _format_dollars(record.cost_usd)]
    figures = ", ".join(filter(None, parts))
    detail = f": {record.detail}" if record.detail else ""
    print(f"Run {record.id}: {record.outcome}{f' ({figures})' if figures else ''}{detail}\n")
    for summary in record.work:
        print_summary(summary)
    for line in _follow_up_lines(record, stack):
        print(printable(line))


def print_record(record: Record, records: Records, stack: str, state: str) -> None:
    """Print all that is recorded about a run, with its prompt and its transcript."""
    boundary, checkout, limits = record.boundary, record.checkout, record.limits
    limit_texts = [format_duration(limits.seconds), _format_turns(limits.turns), _format_dollars(limits.cost_usd)]
    tools = ", ".join(f"{name} {count}" for name, count in Counter(c.name for c in record.tool_calls).most_common(20))
    denied = sum(call.result == "denied" for call in record.tool_calls)
    facts = {
        "run": f"{record.id}, {state}" + (f", resuming {record.resumes}" if record.resumes else ""),
        "agent": record.agent + (f", with {record.model}" if record.model else ""),
        "guest": f"{record.guest}:~/work/{checkout.name}",
        "repository": f"{checkout.source} at {(checkout.commit or 'no commit')[:12]}",
        "queued": _format_time(record.submitted),
        "limits": ", ".join(filter(None, limit_texts)),
        "snapshot": record.snapshot,
        "image": boundary.image or "not recorded",
        "policy": boundary.policy,
        "drift": f"{'; '.join(boundary.drift) or 'none'}, at {_format_time(boundary.checked)}",
        "exceptions": "; ".join(boundary.exceptions) or "none",
        "outlets": "not recorded" if boundary.outlets is None else ", ".join(boundary.outlets) or "none",
    }
    if record.outcome:
        facts["tool calls"] = f"{record.tool_call_count}" + (f" ({tools}); {denied} denied" if tools else "")
        facts["reached"] = _format_contacts(record.hosts.reached) if record.hosts else "not observed"
        facts["denied"] = _format_contacts(record.hosts.denied) if record.hosts else "not observed"
    print_table(("", ""), [*facts.items(), ("record", records.directory(record.id))])
    print("\nPrompt", *(f"  {line}" for line in printable(record.prompt).splitlines()), sep="\n")
    if (transcript := records.transcript(record.id)).exists():
        print("\nTranscript")
        reader = Transcript(record.agent)
        with transcript.open("rb") as events:
            for line in events:
                for text in reader.progress(line):
                    print(text)
    print()
    if record.outcome:
        print_outcome(record, stack)


def _follow_up_lines(record: Record, stack: str) -> Iterator[str]:
    for contact in record.hosts.denied[:20] if record.hosts else ():
        remedy = f" To allow it: {contact.allow}" if contact.allow else ""
        yield f"Denied {contact.name} ({contact.verdict}).{remedy}"
    if tests := record.tests:
        yield f"Tests: {tests.outcome}{f': {tests.detail}' if tests.detail else ''}"
        yield from (f"  ! it changed {path}, which the tests depend on" for path in tests.changed[:20])
        if tests.outcome != "passed":
            yield f"To see why: agentvm runs log --stack {stack} {record.id} --tests"
    if record.artifacts:
        yield f"Artifacts: {len(record.artifacts)}, in the directory artifacts/ of its record"
    if record.pull_request:
        yield f"Pull request: {record.pull_request}"
    yield from record.notes
    if any(summary.flagged_count for summary in record.work):
        yield "Files marked ! can run by themselves. Read them before you check anything out."
    if record.work:
        yield f"To review: agentvm runs diff --stack {stack} {record.id}"
    if record.outcome not in _NOT_RESUMABLE:
        yield f"To go on: agentvm run --stack {stack} --resume {record.id}"


def _format_contacts(contacts: Sequence[Contact]) -> str:
    return ", ".join(f"{contact.name} ({contact.count})" for contact in contacts) or "none"


def _format_turns(count: int | None) -> str:
    return f"{count} turn{'' if count == 1 else 's'}" if count else ""


def _format_dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:.2f}"


def _format_elapsed(record: Record) -> str:
    if not (record.started and record.ended):
        return ""
    return format_duration(round((record.ended - record.started).total_seconds()))


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"

"""Runs, for a person to read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from agentvm.cli.code import print_summary, review_advice
from agentvm.cli.tables import print_table
from agentvm.spec.work import format_duration
from agentvm.text import printable
from agentvm.work.runs.events import Event, one_line
from agentvm.work.runs.record import Contact, Outcome, Record, Records

_FINAL = (Outcome.DONE, Outcome.NO_CHANGES, Outcome.NOT_FETCHED, Outcome.LOST)


def print_list(records: Sequence[Record], states: Mapping[str, str]) -> None:
    rows = [
        (
            record.id,
            _when(record.submitted),
            record.guest,
            record.checkout.name.rpartition("-")[0],
            states[record.id],
            _took(record),
            _dollars(record.cost_usd),
            one_line(record.prompt.partition("\n")[0], 50),
        )
        for record in records
    ]
    print_table(("id", "queued", "guest", "repo", "state", "took", "cost", "prompt"), rows)


def print_ending(record: Record, stack: str) -> None:
    figures = ", ".join(filter(None, [_took(record), _turns(record.turns), _dollars(record.cost_usd)]))
    detail = f": {record.detail}" if record.detail else ""
    print(f"Run {record.id}: {record.outcome}{f' ({figures})' if figures else ''}{detail}\n")
    for summary in record.work:
        print_summary(summary)
    for line in _advice(record, stack):
        print(printable(line))


def print_record(record: Record, records: Records, stack: str, state: str) -> None:
    boundary, checkout, limits = record.boundary, record.checkout, record.limits
    bounds = [format_duration(limits.seconds), _turns(limits.turns), _dollars(limits.cost_usd)]
    tools = ", ".join(f"{name} {count}" for name, count in Counter(c.name for c in record.tool_calls).most_common(20))
    denied = sum(call.result == "denied" for call in record.tool_calls)
    facts = {
        "run": f"{record.id}, {state}" + (f", resuming {record.resumes}" if record.resumes else ""),
        "guest": f"{record.guest}:~/work/{checkout.name}",
        "repository": f"{checkout.source} at {(checkout.commit or 'no commit')[:12]}",
        "queued": _when(record.submitted),
        "limits": ", ".join(filter(None, bounds)),
        "snapshot": record.snapshot,
        "image": boundary.image or "not recorded",
        "policy": boundary.policy,
        "drift": f"{'; '.join(boundary.drift) or 'none'}, at {_when(boundary.checked)}",
        "exceptions": "; ".join(boundary.exceptions) or "none",
    }
    if record.outcome:
        facts["tool calls"] = f"{record.tool_call_count}" + (f" ({tools}); {denied} denied" if tools else "")
        facts["reached"] = _contacts(record.hosts.reached) if record.hosts else "not observed"
        facts["denied"] = _contacts(record.hosts.denied) if record.hosts else "not observed"
    print_table(("", ""), [*facts.items(), ("record", records.directory(record.id))])
    print("\nPrompt", *(f"  {line}" for line in printable(record.prompt).splitlines()), sep="\n")
    if (transcript := records.transcript(record.id)).exists():
        print("\nTranscript")
        with transcript.open("rb") as events:
            for line in events:
                for text in Event.parse(line).lines():
                    print(text)
    print()
    if record.outcome:
        print_ending(record, stack)


def _advice(record: Record, stack: str) -> Iterator[str]:
    for contact in record.hosts.denied[:20] if record.hosts else ():
        remedy = f" To allow it: {contact.allow}" if contact.allow else ""
        yield f"Denied {contact.name} ({contact.verdict}).{remedy}"
    yield from record.notes
    checkout = record.checkout
    yield from review_advice(record.work, checkout.repository, checkout.commit and checkout.commit[:12])
    if record.outcome not in _FINAL:
        yield f"To go on: agentvm run --stack {stack} --resume {record.id}"


def _contacts(contacts: Sequence[Contact]) -> str:
    return ", ".join(f"{contact.name} ({contact.count})" for contact in contacts) or "none"


def _turns(count: int | None) -> str:
    return f"{count} turn{'' if count == 1 else 's'}" if count else ""


def _dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:.2f}"


def _took(record: Record) -> str:
    return (
        format_duration(round((record.ended - record.started).total_seconds()))
        if record.ended and record.started
        else ""
    )


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"

"""Writes the page. Every value is escaped, and the page's policy lets only its own style and script run."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import jinja2
from markupsafe import Markup

from agentvm import files
from agentvm.agents import AGENTS
from agentvm.spec.work import format_duration
from agentvm.text import byte_count
from agentvm.work.page import advice, charts, text
from agentvm.work.page.run import CHARTED_HOSTS, Run, gather
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.record import Record, Records

MAX_RUNS = 200

_PAGE_BYTES, _RUN_BYTES = 32 << 20, 3 << 20
_TEMPLATES = Path(__file__).with_name("templates")


def write(
    path: Path, chosen: Sequence[Record], stacks: Mapping[str, Records], collection: CollectionResult, now: datetime
) -> list[Record]:
    """Write the page of these runs, readable by the user alone. Return the runs on it: the newest, if too many.

    `stacks` has the records of each stack that the runs may be from, by name.
    """
    shown = sorted(chosen, key=lambda record: record.submitted)[-MAX_RUNS:]
    known = [(stack, record) for stack, records in stacks.items() for record in records.headings()]
    stack_of = {record.id: stack for stack, record in known}
    resumed_by = {record.resumes: record.id for _, record in known}
    only = min(stacks) if len(stacks) == 1 else None
    runs = [
        gather(
            record,
            stacks[stack := only or stack_of[record.id]],
            stack,
            state=collection.state_of(record),
            reason=collection.reasons.get(record.id, ""),
            resumed_by=resumed_by.get(record.id),
            room=min(_PAGE_BYTES // len(shown), _RUN_BYTES),
        )
        for record in shown
    ]
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    parts = (
        _environment()
        .get_template("page.html")
        .generate(
            stack=only or f"{len(stacks)} stacks",
            stack_option=f"--stack {only}" if only else "--all-stacks",
            now=now,
            runs=runs,
            titles={run.record.id: run.title.text for run in runs},
            groups={group: found for group in advice.Group if (found := [run for run in runs if run.group is group])},
            comparisons=_comparisons(runs),
            has_several_agents=len({record.agent for record in shown}) > 1,
            night=charts.night(list(_spans(runs, collection, now, names_stacks=not only))),
            cost=sum(record.cost_usd or 0 for record in shown),
            is_cost_partial=any(record.agent_acted and record.cost_usd is None for record in shown),
            charted_hosts=CHARTED_HOSTS,
            not_shown=max(len(known) - len(shown), 0),
            is_full=len(shown) == MAX_RUNS,
            unreachable=collection.silent,
            policy=_policy(style, script),
            style=Markup(style),
            script=Markup(script),
        )
    )
    with files.explain_full_disk(), files.atomic_writer(path, 0o600) as page:
        page.writelines(part.encode() for part in parts)
    return shown


def _comparisons(runs: Sequence[Run]) -> dict[str | None, list[Run]]:
    found: dict[str | None, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.record.agent):
        found.setdefault(run.record.comparison, []).append(run)
    return {name: rivals for name, rivals in found.items() if name and rivals[1:]}


def _spans(
    runs: Sequence[Run], collection: CollectionResult, now: datetime, *, names_stacks: bool
) -> Iterator[charts.Span]:
    for run in runs:
        record = run.record
        if started := record.started or collection.started.get(record.id):
            lane = f"{run.stack}/{record.guest}" if names_stacks else record.guest
            yield charts.Span(record.id, lane, run.group.name.lower(), started, record.ended or now)


def _policy(style: str, script: str) -> str:
    def digest(source: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    return (
        f"default-src 'none'; style-src {digest(style)}; script-src {digest(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=_as_text,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    environment.globals["runs_command"] = advice.runs_command
    environment.filters |= {
        "agent_title": lambda name: AGENTS[name].title,
        "bytes": byte_count,
        "clock": lambda seconds: f"{int(seconds) // 60}:{int(seconds) % 60:02}",
        "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
        "dollars": lambda amount: f"${amount:,.2f}",
        "duration": _duration,
        "moment": lambda moment: f"{moment.astimezone():%a %d %b, %H:%M}",
        "shortened": _shortened,
    }
    return environment


def _as_text(value: object) -> object:
    """Prepare each value that a template prints. Jinja escapes the result, unless it is the templates' own markup."""
    return value if isinstance(value, Markup) else text.visible("" if value is None else str(value))


def _shortened(words: str, room: int) -> str:
    start = text.start_of(words, room)
    return start.text + "…" * start.is_cut


def _duration(seconds: float) -> str:
    """Return a duration, without its seconds once it is ten minutes long."""
    return format_duration(round(max(seconds, 0)) if seconds < 600 else round(seconds / 60) * 60)

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, YesOption
from agentvm.cli.output import print_result
from agentvm.cli.runs.options import RunArgument, open_stack_of
from agentvm.text import printable


def command(
    run: RunArgument = None,
    into: Annotated[Path | None, typer.Option(metavar="PATH", help="Merge in this clone or work tree.")] = None,
    yes: YesOption = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge a run's work into your current branch."""
    from agentvm.operations.consent import Consent
    from agentvm.operations.review import ended_run
    from agentvm.work.review.concerns import commit_count
    from agentvm.work.review.merge import merge

    record = ended_run(open_stack_of(stack, run), run)
    merged = merge(record, Consent(yes=yes).require_review, into)
    place = f"{merged.branch} in {merged.repository}"
    done = f"Merged {commit_count(merged.commit_count)} of run {record.id} into {place}."
    lines = [done if merged.commit_count else f"{place} already has run {record.id}.", *merged.notes]
    print_result(as_json, {"id": record.id, **asdict(merged)}, printable("\n".join(lines)))

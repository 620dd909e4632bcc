from dataclasses import asdict
from typing import Annotated

import typer

from agentvm import progress
from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result
from agentvm.cli.runs.options import find_stacks
from agentvm.text import printable


def command(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Or their starts, or `last`.")],
    force: Annotated[bool, typer.Option("--force", help="Drop commits that are not merged, without asking.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete runs, with their refs and checkouts."""
    from agentvm.operations import review
    from agentvm.operations.consent import Consent

    found, consent = find_stacks(stack, ids), Consent(force=force)
    groups = found.items() if found else [(stack, ids)]
    removed = [run for name, runs in groups for run in review.remove(open_deployment(name), runs, consent)]
    for warning in (warning for run in removed for warning in run.warnings):
        progress.say(printable(f"warning: {warning}"))
    lines = [f"Deleted run {run.id}." for run in removed]
    print_result(as_json, {"runs": [asdict(run) for run in removed]}, "\n".join(lines))

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from agentvm import progress
from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result
from agentvm.errors import InputError


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: the last night's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Not only the last night's.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the page here.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only write the page.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Collect the runs that have ended, and review them in a browser."""
    from agentvm.work.page import browser, render, selection
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Records

    if ids and everything:
        raise InputError("--all shows every run, so it takes no ID", "leave out one or the other")
    if output and output.exists() and not output.is_file():
        raise InputError(f"--output: {output} is not a regular file", "name a file, such as runs.html")
    deployment = open_deployment(stack)
    records = Records(deployment.files)
    named = [records.find(run) for run in ids or ()]
    opener = None if no_browser else browser.find()
    collection = follow.collect(deployment)
    chosen = selection.with_rivals(records.all(), named) if named else records.all()
    if not (named or everything):
        chosen = selection.last_night(chosen, {record.id for record in collection.collected})
    page = (output or browser.default_path(deployment.files, for_browser=bool(opener))).resolve()
    shown = render.write(page, chosen, records, deployment.files.name, collection, datetime.now(UTC))
    if len(shown) < len(chosen):
        progress.say(f"The page has the newest {len(shown)} of {len(chosen)} runs. Name an older one by its id.")
    if opener:
        browser.show(opener, page, deployment.files)
    elif not no_browser:
        progress.say("There is no browser here. Set BROWSER, or copy the page to a computer that has one.")
    print_result(as_json, {"page": str(page), "runs": [run.id for run in shown], "opened": bool(opener)}, str(page))
    collection.require_complete()

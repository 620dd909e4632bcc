from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from agentvm import progress
from agentvm.cli.options import AllStacksOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result
from agentvm.cli.runs.options import find_stacks
from agentvm.errors import InputError


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: the last night's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Not only the last night's.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the page here.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only write the page.")] = False,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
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
    opener = None if no_browser else browser.find()
    found = find_stacks(stack, ids or [])
    if len(found or ()) > 1 or (all_stacks and not ids):
        from agentvm.cli.runs import several

        stacks, runs = several.open_stacks(found)
        named = [record for each in runs.values() for record in each] if found else []
        collection = several.collect(stacks, only_collect=True)
        homes, require_complete = [each.files for each in stacks.deployments.values()], stacks.require_all
        if not homes:
            require_complete()
    else:
        deployment = open_deployment(min(found or (), default=stack))
        named = [Records(deployment.files).find(run) for run in ids or ()]
        collection = follow.collect(deployment)
        homes, require_complete = [deployment.files], collection.require_complete
    records = {files.name: Records(files) for files in homes}
    known = [heading for each in records.values() for heading in each.headings()]
    chosen = selection.with_rivals(known, named) if named else known
    if not (named or everything):
        chosen = selection.last_night(chosen, {record.id for record in collection.collected})
    page = (output or browser.default_path(homes[0], for_browser=bool(opener))).resolve()
    newest = {run.id for run in sorted(chosen, key=lambda run: run.submitted)[-render.MAX_RUNS :]}
    loaded = [record for each in records.values() for record in each.each(lambda run: run.id in newest)]
    shown = render.write(page, loaded, records, collection, datetime.now(UTC))
    if len(shown) < len(chosen):
        progress.say(f"The page has the newest {len(shown)} of {len(chosen)} runs. Name an older one by its id.")
    if opener:
        browser.show(opener, page, homes[0])
    elif not no_browser:
        progress.say("There is no browser here. Set BROWSER, or copy the page to a computer that has one.")
    print_result(as_json, {"page": str(page), "runs": [run.id for run in shown], "opened": bool(opener)}, str(page))
    require_complete()

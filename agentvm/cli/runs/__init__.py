from typing import Annotated

import typer

from agentvm.cli.options import AllStacksOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_json_list
from agentvm.cli.runs import diff, log, merge, pr, rm, watch
from agentvm.cli.runs.open import command as open_page
from agentvm.cli.runs.options import RunArgument, find_stacks, open_stack_of
from agentvm.errors import InputError

group = typer.Typer(rich_markup_mode=None)

RunsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: all that have not ended.")]


@group.callback(invoke_without_command=True)
def list_runs(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Not only the last 20.")] = False,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Collect the runs that have ended, and list them all."""
    if context.invoked_subcommand:
        return
    if all_stacks:
        from agentvm.cli.runs import several

        several.list_runs(everything=everything, as_json=as_json)
        return
    from agentvm.cli.runs import output
    from agentvm.operations import tend
    from agentvm.work.runs.record import Records

    deployment = open_deployment(stack)
    collection = tend.tend(deployment)
    records = Records(deployment.files)
    if as_json:
        reasons = collection.reasons
        runs = (output.run_json(each, collection.state_of(each), reasons.get(each.id)) for each in records.each())
        print_json_list("runs", runs)
    elif headings := records.headings():
        recent = {run.id for run in headings[-20:]} | {record.id for record in collection.collected}
        shown = list(records.each(lambda run: everything or run.id in recent or not run.outcome))
        output.print_list(shown, {record.id: collection.state_of(record) for record in shown})
        output.print_reasons(collection.reasons)
    else:
        print("There has been no run yet.")
    collection.require_complete()


@group.command()
def show(run: RunArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print a run's record."""
    from agentvm.cli.runs import output
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Records

    deployment = open_stack_of(stack, run)
    records = Records(deployment.files)
    record = records.find(run)
    collection = follow.CollectionResult() if record.outcome else follow.collect(deployment, [record.guest])
    record = records.load(record.id)
    state = collection.state_of(record)
    if as_json:
        transcript = records.transcript(record.id)
        print_json(output.run_json(record, state) | {"transcript": str(transcript) if transcript.exists() else None})
    else:
        output.print_record(record, records, deployment.files.name, state)
    collection.require_complete()


@group.command()
def attach(
    ids: RunsArgument = None,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Follow runs from their start, and collect them."""
    from agentvm.cli.runs import output
    from agentvm.work.runs.record import Records

    found = find_stacks(stack, ids or [])
    if len(found or ()) > 1 or (all_stacks and not ids):
        from agentvm.cli.runs import several

        several.attach(found, as_json=as_json)
        return
    deployment = open_deployment(min(found or (), default=stack))
    records = Records(deployment.files)
    named = [records.find(run) for run in ids or ()]
    output.follow_to_end(deployment, named or records.open() or [records.find(None)], as_json)


@group.command()
def stop(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: the only one going.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that are queued or running.")] = False,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """End runs early, and collect their work. They can be resumed."""
    from agentvm.cli.runs import output
    from agentvm.operations import run

    if all_stacks and not (ids or everything):
        raise InputError("--all-stacks: does not say which runs to stop", "add --all, or name some")
    found = find_stacks(stack, ids or [])
    if len(found or ()) > 1 or (all_stacks and not ids):
        from agentvm.cli.runs import several

        several.stop(found, as_json=as_json)
        return
    deployment = open_deployment(min(found or (), default=stack))
    ended = run.stop(deployment, ids or [], everything=everything)
    if as_json:
        print_json({"runs": [output.run_json(record, str(record.outcome)) for record in ended]})
    elif not ended:
        print("No run is queued or running.")
    else:
        for record in ended:
            output.print_outcome(record, deployment.files.name)


group.command("diff")(diff.command)
group.command("log")(log.command)
group.command("merge")(merge.command)
group.command("pr")(pr.command)
group.command("rm")(rm.command)
group.command("open")(open_page)
group.command("watch")(watch.command)

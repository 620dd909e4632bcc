"""runs, runs show, runs attach, runs stop."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentvm import progress
from agentvm.cli.options import JsonOption, StackOption, open_deployment, print_json, remember_stack
from agentvm.errors import FailedError, InputError, UnreachableError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment
    from agentvm.work.runs.follow import News
    from agentvm.work.runs.record import Record

app = typer.Typer()
runs = typer.Typer(rich_markup_mode=None)
app.add_typer(runs, name="runs")

RunArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: the last.")]
RunsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: all that have not ended.")]

_INTERRUPTED = 130


@runs.callback(invoke_without_command=True)
def list_runs(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Not only the last 20.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Collect the runs that have ended, and list them all."""
    remember_stack(stack)
    if context.invoked_subcommand:
        return
    from agentvm.cli import run_output
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Records

    deployment = open_deployment(stack)
    news = follow.collect(deployment)
    known = Records(deployment.files).all()
    states = {record.id: _state(record, news) for record in known}
    if as_json:
        print_json({"runs": [as_dict(record, states[record.id]) for record in known]})
    elif known:
        recent = {record.id for record in (*(known if everything else known[-20:]), *news.collected)}
        run_output.print_list([record for record in known if record.id in recent or not record.outcome], states)
    else:
        print("There has been no run yet.")
    _require_answers(news)


@runs.command()
def show(run: RunArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print a run's record."""
    from agentvm.cli import run_output
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Records

    deployment = open_deployment(stack)
    records = Records(deployment.files)
    record = records.find(run)
    news = follow.News() if record.outcome else follow.collect(deployment, [record.guest])
    record = records.load(record.id)
    if as_json:
        transcript = records.transcript(record.id)
        print_json(
            as_dict(record, _state(record, news)) | {"transcript": str(transcript) if transcript.exists() else None}
        )
    else:
        run_output.print_record(record, records, deployment.files.name, _state(record, news))
    _require_answers(news)


@runs.command()
def attach(ids: RunsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Follow runs from their start, and collect them."""
    from agentvm.work.runs.record import Records

    deployment = open_deployment(stack)
    records = Records(deployment.files)
    see_out(deployment, [records.find(run) for run in ids or ()] or records.open() or [records.find(None)], as_json)


@runs.command()
def stop(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Default: the only one going.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that are queued or running.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """End runs early, and collect their work. They can be resumed."""
    from agentvm.cli import run_output
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Records

    deployment = open_deployment(stack)
    records = Records(deployment.files)
    chosen = sorted([records.find(run) for run in ids or ()] or records.open(), key=lambda record: record.submitted)
    if not ids and not everything and chosen[1:]:
        raise InputError("several runs have not ended", f"add --all, or name some of {', '.join(r.id for r in chosen)}")
    follow.stop(deployment, [record for record in chosen if not record.outcome])
    ended = [record for record, line in follow.follow(deployment, chosen) if line is None]
    if as_json:
        print_json({"runs": [as_dict(record, str(record.outcome)) for record in ended]})
    elif not ended:
        print("No run is queued or running.")
    else:
        for record in ended:
            run_output.print_ending(record, deployment.files.name)


def see_out(deployment: "Deployment", records: "Sequence[Record]", as_json: bool) -> None:
    """Exits with 0 only if every run finished and brought work back."""
    from agentvm.cli import run_output
    from agentvm.work.runs import follow
    from agentvm.work.runs.record import Outcome

    ended: list[Record] = []
    try:
        for record, line in follow.follow(deployment, records):
            if line is not None:
                progress.say(record.id + line if records[1:] else line)
                continue
            ended.append(record)
            if not as_json:
                run_output.print_ending(record, deployment.files.name)
    except KeyboardInterrupt:
        progress.say("\nDetached; the work goes on. See `agentvm runs`, `runs attach` and `runs stop`.")
        raise typer.Exit(_INTERRUPTED) from None
    except UnreachableError as error:
        raise UnreachableError(error.cause, f"{error.fix}; then `agentvm runs attach`, as runs go on alone") from None
    if as_json:
        ended.sort(key=lambda record: record.submitted)
        print_json({"runs": [as_dict(record, str(record.outcome)) for record in ended]})
    if any(record.outcome is not Outcome.DONE for record in ended):
        raise typer.Exit(FailedError.exit_status)


def as_dict(record: "Record", state: str) -> dict[str, Any]:
    return {"state": state, **record.model_dump(mode="json")}


def _state(record: "Record", news: "News") -> str:
    return record.outcome or news.states.get(record.id, "unknown")


def _require_answers(news: "News") -> None:
    for guest, error in news.silent.items():
        raise UnreachableError(f"{guest}'s runs could not be collected: {error.cause}", error.fix)

"""The `runs` commands, for the runs of several stacks. Each run's JSON also has its `stack`."""

from collections.abc import Mapping, Sequence

import typer

from agentvm import progress
from agentvm.cli.output import print_json, print_json_list
from agentvm.cli.runs import output
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.operations import all_stacks, following, run, tend
from agentvm.operations.all_stacks import Stacks
from agentvm.project import Project, StackFiles
from agentvm.work.runs import follow
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.queue_summary import summary_lines
from agentvm.work.runs.record import Record, Records

Runs = Mapping[str, Sequence[Record]]  # By stack.


def open_stacks(named: Mapping[str, Sequence[str]] | None) -> tuple[Stacks, dict[str, list[Record]]]:
    """Return the stacks and the records of these runs. With none named, return all stacks, and their open runs."""
    project = Project.find()
    stacks = Stacks.load([StackFiles(project, name) for name in named] if named else all_stacks.in_use(project))
    runs = {}
    for name, deployment in stacks.deployments.items():
        records = Records(deployment.files)
        runs[name] = list(map(records.load, dict.fromkeys(named[name]))) if named else records.open()
    return stacks, {name: found for name, found in runs.items() if found}


def collect(stacks: Stacks, *, only_collect: bool = False) -> CollectionResult:
    """Collect on every stack that answers, and return the results as one. Its silent guests are named STACK/GUEST."""
    stacks.skip_those_down(for_changes=False, among=_has_open_runs)
    whole = CollectionResult()
    for name, result in stacks.ask(follow.collect if only_collect else tend.tend).items():
        whole.collected += result.collected
        whole.states |= result.states
        whole.reasons |= result.reasons
        whole.started |= result.started
        whole.silent |= {f"{name}/{guest}": error for guest, error in result.silent.items()}
        try:
            result.require_complete()
        except UnreachableError as error:
            stacks.skip(name, error)
    return whole


def list_runs(*, everything: bool, as_json: bool) -> None:
    chosen = all_stacks.in_use(Project.find())
    collection = collect(stacks := Stacks.load(chosen))
    records = {files.name: Records(files) for files in chosen}
    found = sorted(
        ((name, run) for name in records for run in records[name].headings()), key=lambda each: each[1].submitted
    )
    if not (as_json or everything):
        recent = {run.id for _, run in found[-20:]} | {record.id for record in collection.collected}
        found = [(name, run) for name, run in found if run.id in recent or not run.outcome]
    shown = ((name, records[name].load(run.id)) for name, run in found if records[name].has(run.id))
    if as_json:
        state_of, reasons = collection.state_of, collection.reasons
        runs = ({"stack": name} | output.run_json(each, state_of(each), reasons.get(each.id)) for name, each in shown)
        print_json_list("runs", runs, after={"failed": stacks.skipped_json()})
    elif listed := [record for _, record in shown]:
        states = {record.id: collection.state_of(record) for record in listed}
        output.print_list(listed, states, {run.id: name for name, run in found})
        output.print_reasons(collection.reasons)
    else:
        print("There has been no run yet.")
    stacks.require_all()


def attach(named: Mapping[str, Sequence[str]] | None, *, as_json: bool) -> None:
    stacks, runs = open_stacks(named)
    stacks.skip_those_down(for_changes=False, among=lambda each: each.files.name in runs and _has_open_runs(each))
    if not (runs or as_json):
        print("No run is queued or running.")
    ended = follow_to_end(stacks, runs, as_json=as_json)
    if as_json:
        print_json({"runs": runs_json(ended), "failed": stacks.skipped_json()})
    stacks.require_all()
    require_success(ended)


def stop(named: Mapping[str, Sequence[str]] | None, *, as_json: bool) -> None:
    stacks, runs = open_stacks(named)
    stacks.skip_those_down(for_changes=False, among=lambda each: each.files.name in runs and _has_open_runs(each))

    def stop_in(deployment: Deployment) -> list[Record]:
        ids = [record.id for record in runs.get(deployment.files.name, ())]
        return run.stop(deployment, ids, everything=False) if ids else []

    ended = stacks.ask(stop_in)
    if as_json:
        print_json({"runs": runs_json(ended), "failed": stacks.skipped_json()})
    elif not runs:
        print("No run is queued or running.")
    else:
        for name, record in ((name, record) for name, records in ended.items() for record in records):
            output.print_outcome(record, name)
    stacks.require_all()


def report_queued(stacks: Stacks, runs: Runs, *, detach: bool, as_json: bool, more: dict[str, object]) -> Runs:
    """Print the runs that `run` has queued, or follow them to their end. `more` is added to the JSON."""
    if detach:
        for name, records in runs.items():
            output.say_what_needs_this_computer(stacks.deployments[name], records)
    else:
        runs = follow_to_end(stacks, runs, as_json=as_json)
    if as_json:
        print_json({"runs": runs_json(runs, just_queued=detach), "failed": stacks.skipped_json(), **more})
    elif detach and runs:
        print(*(record.id for records in runs.values() for record in records), sep="\n")
        progress.say("`agentvm runs attach --all-stacks` follows, and `agentvm runs --all-stacks` collects.")
    return runs


def follow_to_end(stacks: Stacks, runs: Runs, *, as_json: bool) -> dict[str, list[Record]]:
    """Print the runs' output until they end, and return their records. Those of a stack that is lost stay open."""
    latest = {name: {record.id: record for record in records} for name, records in runs.items()}
    followed = {name: records for name, records in runs.items() if name not in stacks.skipped}
    try:
        for name, record, line in following.follow_all(stacks, followed):
            if line is not None:
                progress.say(record.id + line)
                continue
            latest[name][record.id] = record
            if not as_json:
                output.print_outcome(record, name)
    except KeyboardInterrupt:
        progress.say("\nDetached; the work goes on. See `agentvm runs --all-stacks`, and `runs attach --all-stacks`.")
        raise typer.Exit(output.CTRL_C_EXIT_STATUS) from None
    everything = [record for records in latest.values() for record in records.values()]
    if everything[1:] and not as_json:
        print("", *summary_lines(everything), sep="\n")
    return {name: list(records.values()) for name, records in latest.items()}


def require_success(runs: Runs) -> None:
    if left := [f"{record.id} on {name}" for name, records in runs.items() for record in records if not record.outcome]:
        raise UnreachableError(
            f"these runs could not be followed to their end: {', '.join(left)}",
            "they stay on record, so do not queue them again; later, run `agentvm runs attach --all-stacks`",
        )
    if not all(record.succeeded for records in runs.values() for record in records):
        raise typer.Exit(FailedError.exit_status)


def runs_json(runs: Runs, *, just_queued: bool = False) -> list[dict[str, object]]:
    def state(record: Record) -> str:
        return record.outcome or (("waiting" if record.is_held else "queued") if just_queued else "unknown")

    found = sorted(((name, record) for name in runs for record in runs[name]), key=lambda each: each[1].submitted)
    return [{"stack": name} | output.run_json(record, state(record)) for name, record in found]


def _has_open_runs(deployment: Deployment) -> bool:
    return bool(Records(deployment.files).open())

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_json, print_json_list
from agentvm.cli.runs.options import RunArgument, WholeOption, open_stack_of
from agentvm.errors import FailedError, InputError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.work.review.commits import LoggedCommit


def command(
    run: RunArgument = None,
    whole: WholeOption = False,
    setup: Annotated[bool, typer.Option("--setup", help="The set-up's output and the agent's errors.")] = False,
    tests: Annotated[bool, typer.Option("--tests", help="The tests' output.")] = False,
    transcript: Annotated[bool, typer.Option("--transcript", help="What the agent said and ran.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's commits, or one of its logs."""
    from agentvm.cli.pager import page
    from agentvm.operations.review import ended_run
    from agentvm.work.review import commits, concerns
    from agentvm.work.runs.record import Records

    if whole + setup + tests + transcript > 1:
        raise InputError("--whole, --setup, --tests and --transcript each choose what to show", "give one of them")
    deployment = open_stack_of(stack, run)
    record, records = ended_run(deployment, run), Records(deployment.files)
    if setup or tests or transcript:
        path = (records.log if setup else records.test_log if tests else records.transcript)(record.id)
        if not path.exists():
            what = "set-up log" if setup else "output of tests" if tests else "transcript"
            raise FailedError(f"run {record.id} has no {what}", f"see how it ended: `agentvm runs show {record.id}`")
        lines = (
            _transcript_lines(path, record.agent)
            if transcript
            else printable(path.read_text("utf-8", "replace")).splitlines()
        )
        if as_json:
            print_json_list("lines", lines, after={"id": record.id, "file": str(path)})
        else:
            page(lines)
        return
    made = commits.made_by(record, whole=whole)
    notes = concerns.about_other_branches(record) + ([] if made else [f"Run {record.id} made no commits."])
    if as_json:
        print_json({"id": record.id, "commits": [asdict(commit) for commit in made], "notes": notes})
        return
    page(_commit_lines(made))
    for note in notes:
        progress.say(note)


def _commit_lines(commits: "Sequence[LoggedCommit]") -> Iterator[str]:
    for commit in commits:
        yield f"commit {commit.id}" + (f" in the submodule {commit.submodule}" if commit.submodule else "")
        yield from (f"Author: {commit.author}", f"Date:   {commit.date}", "")
        yield from (f"    {line}" for line in commit.message.splitlines())
        yield ""


def _transcript_lines(path: Path, agent: str) -> Iterator[str]:
    from agentvm.work.runs.events import Transcript

    transcript = Transcript(agent)
    with path.open("rb") as events:
        for line in events:
            yield from transcript.progress(line)

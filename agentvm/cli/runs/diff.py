import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_json
from agentvm.cli.runs.options import RunArgument, WholeOption, open_stack_of
from agentvm.errors import FailedError, InputError

if TYPE_CHECKING:
    from agentvm.work.review.changes import Comparison

_MAX_SHOWN_BYTES = 64 << 20
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def command(
    run: RunArgument = None,
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Only these, after an ID.")] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only count the changes in each file.")] = False,
    whole: WholeOption = False,
    text: Annotated[bool, typer.Option("--text", help="Show binary files as text too.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a run changed. In a pipe, this is a patch for `git apply`."""
    from agentvm.cli.pager import page
    from agentvm.operations.review import ended_run
    from agentvm.work.review import changes, concerns

    record = ended_run(open_stack_of(stack, run), run)
    wanted = [_from_top(record.checkout.repository, path) for path in paths or ()]
    parts = [each for each in changes.comparisons(record, whole=whole) if not wanted or each.own_paths(wanted)]
    options = [*(["--stat", "--summary"] if stat else ["--patch"]), *(["--text"] if text else [])]
    notes = concerns.about_other_branches(record) if record.work else [f"Run {record.id} brought no changes."]
    if record.since and not whole:
        notes.append(f"This is what is new since {record.since[:12]}. --whole adds the earlier runs' work.")

    if as_json:
        diffs = [
            {"submodule": each.submodule, "from": each.old, "to": each.new, "text": _text(each, options, wanted)}
            for each in parts
        ]
        print_json({"id": record.id, "diffs": diffs, "notes": notes})
        return
    if stat or sys.stdout.isatty():
        is_coloured = not stat and not os.environ.get("NO_COLOR")
        page(_coloured(line) if is_coloured else line for line in _lines(parts, options, wanted))
    else:
        for each in parts:
            if each.submodule:  # `git apply` would refuse the whole patch wherever the submodule is not checked out.
                notes.append(f"Not included: the submodule {each.submodule}, which a terminal or --json shows.")
            else:
                each.write(sys.stdout.buffer, [*options, "--binary"], wanted, limit=sys.maxsize)
        sys.stdout.flush()
    for note in notes:
        progress.say(note)


def _from_top(root: Path, typed: str) -> str:
    """Return a path relative to the repository's top. Inside the repository, it is typed as it is for git."""
    start = Path.cwd() if Path.cwd().is_relative_to(root) else root
    if ".." in Path(path := os.path.relpath(start / typed, root)).parts:
        raise InputError(f"{typed} is outside the run's repository", f"name a path in {root}")
    return path


def _text(part: "Comparison", options: Sequence[str], paths: Sequence[str]) -> str:
    from agentvm.process import TooMuchOutputError
    from agentvm.work.review.changes import visible

    try:
        part.write(output := io.BytesIO(), options, part.own_paths(paths), limit=_MAX_SHOWN_BYTES)
    except TooMuchOutputError:
        cause = f"the diff is over {_MAX_SHOWN_BYTES >> 20} MiB"
        raise FailedError(cause, "name some of the paths that --stat lists, or redirect it to a file") from None
    return visible(output.getvalue())


def _lines(parts: "Sequence[Comparison]", options: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
    for part in parts:
        if (lines := _text(part, options, paths).splitlines()) and part.submodule:
            yield f"In the submodule {part.submodule}:"
        yield from lines


def _coloured(line: str) -> str:
    """Colour a line of a diff. Git's own colours cannot be used, as they look like a guest's control characters."""
    if line.startswith("diff "):
        return typer.style(line, bold=True)
    return typer.style(line, fg=_COLOURS[line[0]]) if line[:1] in _COLOURS else line

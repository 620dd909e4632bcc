"""The `agentvm` command: parse, call, print.

A command imports what it needs when it runs, so that `--help` and its neighbours do not pay for it.
"""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import typer

from agentvm.cli import (
    access,
    code,
    computers,
    converge,
    egress,
    firewall,
    forges,
    guardrails,
    init,
    jail,
    power,
    project,
    projects,
    repo,
    report,
    run,
    runs,
    salvage,
    undo,
    upkeep,
)
from agentvm.cli.options import StackOption, remember_stack
from agentvm.cli.overview import VersionOption, in_sections
from agentvm.errors import AgentvmError, FailedError
from agentvm.text import printable

_SECTIONS = {
    "The stack": [init.app, project.app, converge.app, power.app, report.app],
    "Daily work": [run.app, runs.app, access.app, code.app, salvage.app, repo.app, undo.app, egress.app],
    "Now and then": [firewall.app, forges.app, computers.app, projects.app, upkeep.app],
    "With no VM and no project": [guardrails.app, jail.app],
}


def _before_the_command(stack: StackOption = None, version: VersionOption = False) -> None:
    remember_stack(stack)


def _app(sections: Mapping[str, Sequence[typer.Typer]]) -> typer.Typer:
    whole = typer.Typer(
        cls=in_sections(sections),
        help="Disposable, firewalled virtual machines for a coding agent.",
        callback=_before_the_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for part in chain(*sections.values()):
        whole.add_typer(part)
    return whole


app = _app(_SECTIONS)


def _app_for(arguments: list[str]) -> typer.Typer:
    """Typer reads every command's signature before it runs one. Scripts call these often enough to notice."""
    return _app({"": [access.app]}) if arguments[:1] in (["exec"], ["proxy"]) else app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A guest's text may have what this locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    with errors_as_text():
        _app_for(sys.argv[1:])()


@contextmanager
def errors_as_text() -> Iterator[None]:
    try:
        yield
    except (AgentvmError, OSError) as error:
        known = error if isinstance(error, AgentvmError) else FailedError(str(error), "mend it, and try again")
        print(f"error: {printable(str(known))}", file=sys.stderr)
        sys.exit(known.exit_status)

"""The `agentvm` command: parse, call, print.

A command imports what it needs when it runs, so that `--help` and its neighbours do not pay for it.
"""

import io
import sys
from collections.abc import Iterable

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
    repo,
    report,
    run,
    runs,
    undo,
    upkeep,
)
from agentvm.cli.options import remember_stack
from agentvm.errors import AgentvmError, FailedError
from agentvm.text import printable

_MODULES = (
    init,
    project,
    converge,
    egress,
    power,
    report,
    access,
    undo,
    code,
    repo,
    run,
    runs,
    firewall,
    forges,
    computers,
    upkeep,
    guardrails,
    jail,
)


def _app(parts: Iterable[typer.Typer]) -> typer.Typer:
    whole = typer.Typer(
        help="Disposable, firewalled virtual machines for a coding agent.",
        callback=remember_stack,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for part in parts:
        whole.add_typer(part)
    return whole


app = _app(module.app for module in _MODULES)


def _app_for(arguments: list[str]) -> typer.Typer:
    """Typer reads every command's signature before it runs one. Scripts call these often enough to notice."""
    return _app([access.app]) if arguments[:1] in (["exec"], ["proxy"]) else app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A guest's text may have what this locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app_for(sys.argv[1:])()
    except (AgentvmError, OSError) as error:
        known = error if isinstance(error, AgentvmError) else FailedError(str(error), "mend it, and try again")
        print(f"error: {printable(str(known))}", file=sys.stderr)
        sys.exit(known.exit_status)

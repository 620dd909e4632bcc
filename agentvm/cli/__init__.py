"""The `agentvm` command line. Each command parses its arguments, calls an operation and prints the result.

A command is the function `command` in the module that is named after it, with optional `SETTINGS` for Typer. The module
of a command group has a Typer app named `group` instead. A command imports the rest of agentvm only when it runs, which
keeps `--help` quick.
"""

import io
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agentvm.cli.options import StackOption
from agentvm.cli.output import errors_as_text

_HELP_SECTIONS = {
    "The stack": "init check secret schema env rebind preview up down prune setup start stop status doctor verify",
    "Daily work": "run runs exec ssh ssh-config push pull cp salvage repo snapshot snapshots rollback rebuild"
    " allow log egress mount unmount",
    "Now and then": "firewall forges join workstation computer approve projects adopt separate update trust",
    "With no VM and no project": "harden guard jail container completion",
}
LISTED_COMMANDS = " ".join(_HELP_SECTIONS.values()).split()
COMMANDS = (*LISTED_COMMANDS, "proxy")


class _GroupWithSections(TyperGroup):
    """A command group whose `--help` lists the commands under headings, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, names in _HELP_SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names.split()])


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"agentvm {version('agentvm')}")
        raise typer.Exit


def _global_options(
    stack: StackOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that may come before the command. Each option's own callback acts on it."""


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupWithSections,
        help="Disposable, firewalled virtual machines for a coding agent.",
        callback=_global_options,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in commands:
        module = import_module(f"agentvm.cli.{name.replace('-', '_')}")
        if hasattr(module, "group"):
            app.add_typer(module.group, name=name)
        else:
            app.command(name, **getattr(module, "SETTINGS", {}))(module.command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Text from a guest may have characters that this locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer inspects every command that it is given, so giving it only the requested one makes start-up quicker.
    requested = [name for name in sys.argv[1:2] if name in COMMANDS]
    with errors_as_text():
        build_app(requested or COMMANDS)()

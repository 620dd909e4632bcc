"""`agentvm --help` and `--version`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"agentvm {version('agentvm')}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
]


def in_sections(sections: Mapping[str, Sequence[typer.Typer]]) -> type[TyperGroup]:
    """Lists the commands under these headings, each with the whole of its first sentence."""

    class Sectioned(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            for heading, parts in sections.items():
                shown = [self.commands[name] for part in parts for name in _names(part)]
                with formatter.section(heading):
                    formatter.write_dl([(each.name, each.get_short_help_str(200)) for each in shown if not each.hidden])

    return Sectioned


def _names(part: typer.Typer) -> list[str]:
    commands = [each.name or each.callback.__name__ for each in part.registered_commands if each.callback]
    return [*commands, *(str(group.name) for group in part.registered_groups)]

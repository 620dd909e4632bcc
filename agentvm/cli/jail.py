import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, read_variables
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError, InputError

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For `claude`.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Prove from inside that the jail holds.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass one of your variables.")] = None,
    read: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Let it read this too.")] = None,
    allow_abstract_sockets: Annotated[
        bool, typer.Option("--allow-abstract-sockets", help="Start though this kernel leaves X11 or D-Bus in reach.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run Claude Code under bubblewrap, with only this directory writable."""
    if sys.platform != "linux":
        raise FailedError("the jail needs Linux", "use `agentvm harden`, or a guest")
    if check and arguments:
        raise InputError("--check runs no `claude`, so it takes no arguments for it", "leave them out")
    if as_json and not check:
        raise InputError("--json goes with --check", "put Claude Code's own options after `--`")

    from agentvm.operations import jail

    variables = read_variables(env or [])
    readable = [path.absolute() for path in read or []]
    if not check:
        raise typer.Exit(jail.run_claude(arguments or [], variables, readable, allow_abstract_sockets))
    checks = jail.run_checks(variables, readable)
    if as_json:
        print_json({"checks": list(map(asdict, checks))})
    else:
        print_table(("", "", ""), [(each.result, each.name, each.detail) for each in checks])
    if failed := [each for each in checks if each.result == "fail"]:
        raise FailedError(f"{len(failed)} of {len(checks)} checks failed", "use a guest until they pass")

from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli import jail_options as shared
from agentvm.cli.options import JsonOption, read_variables

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    arguments: shared.Arguments = None,
    check: shared.CheckOption = False,
    allow: shared.AllowOption = None,
    no_default: shared.NoDefaultOption = False,
    port: shared.PortOption = None,
    upload: shared.UploadOption = None,
    env: shared.EnvOption = None,
    read: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Let it read this too.")] = None,
    execute: shared.ExecOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run Claude Code under bubblewrap, with only this directory writable and only listed names in reach."""
    shared.validate("jail", arguments, check=check, execute=execute, as_json=as_json)
    variables, reach = read_variables(env or []), shared.read_reach(allow, port, upload, no_default)
    readable = [path.absolute() for path in read or []]

    from agentvm.operations import jail

    if not check:
        raise typer.Exit(jail.run(arguments or [], variables, reach, readable, claude=not execute))
    shared.report(jail.run_checks(variables, reach, readable), as_json)

from typing import Annotated

import typer

from agentvm.cli import jail_options as shared
from agentvm.cli.options import JsonOption, read_variables

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    arguments: shared.Arguments = None,
    check: shared.CheckOption = False,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="Use this image of your own.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="First build or pull the image again.")] = False,
    allow: shared.AllowOption = None,
    no_default: shared.NoDefaultOption = False,
    port: shared.PortOption = None,
    upload: shared.UploadOption = None,
    env: shared.EnvOption = None,
    execute: shared.ExecOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run Claude Code in a rootless container, with only this directory mounted and only listed names in reach."""
    shared.validate("container", arguments, check=check, execute=execute, as_json=as_json)
    variables, reach = read_variables(env or []), shared.read_reach(allow, port, upload, no_default)

    from agentvm.operations import container

    ready = container.prepare_image(image, rebuild=rebuild)
    if not check:
        raise typer.Exit(container.run(ready, arguments or [], variables, reach, claude=not execute))
    shared.report(container.run_checks(ready, variables, reach), as_json)

from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_result


def command(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: the stack's.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a stack and prove its firewalls, offline."""
    from agentvm.operations import check

    file, spec = check.check(file, stack)
    text = f"{file.name} is valid: {spec.host.kind} host, guests: {', '.join(spec.guests) or 'none'}"
    print_result(as_json, spec.model_dump(mode="json"), text)

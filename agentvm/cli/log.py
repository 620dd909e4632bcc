import json
from typing import Annotated

import typer

from agentvm.cli.options import GuestsArgument, StackOption, open_deployment
from agentvm.cli.output import print_json_list


def command(
    guest: GuestsArgument = None,
    denied: Annotated[bool, typer.Option("--denied", help="Only what was refused.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing what comes.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, max=100_000, help="How many to show.")] = 100,
    stack: StackOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON: with --follow, an object a line.")] = False,
) -> None:
    """Show what guests asked the gateway for."""
    deployment = open_deployment(stack)
    deployment.machines(guest)  # This raises if the guest's name is misspelt.
    entries = deployment.gateway_client().log(guest, denied=denied, count=lines, follow=follow)
    if as_json and not follow:
        print_json_list("entries", (entry.model_dump(mode="json") for entry in entries))
        return
    for entry in entries:
        columns = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}  {entry.guest}  {entry.kind:5}  {entry.verdict:13}"
        asked = f"{entry.method} {entry.name}{entry.path}" if entry.method else entry.name
        line = f"{columns}  {asked}" + (f"  ({entry.rule})" if entry.rule else "")
        print(json.dumps(entry.model_dump(mode="json")) if as_json else line, flush=True)

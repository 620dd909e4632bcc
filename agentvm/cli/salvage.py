from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import printable


def command(
    guest: GuestsArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: a new file under .agentvm.")
    ] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bring all of a guest's unfetched work into one tar archive here."""
    from agentvm.operations import salvage

    deployment = open_deployment(stack)
    guests = salvage.guests_to_salvage(deployment, guest)
    if output and len(guests) > 1:
        raise InputError(
            "--output: each guest has an archive of its own", f"name one of: {', '.join(each.name for each in guests)}"
        )
    reports = []
    for machine in guests:
        result = salvage.salvage_guest(deployment, machine, output)
        archive = str(result.archive) if result.archive else None
        reports.append({"guest": machine.name, "archive": archive, "saved": result.saved, "left": result.left})
        if not as_json:
            heading = f"Saved in {archive}:" if archive else f"{machine.name} has nothing to save."
            left = [f"Left in {machine.name}: {line}" for line in result.left]
            print(printable("\n".join([heading, *(f"  {line}" for line in result.saved), *left])))
    if as_json:
        print_json({"guests": reports})
    elif not guests:
        print("No guest has been made.")
    if any(report["left"] for report in reports):
        raise FailedError("some work is still only in a guest", "deal with each line marked Left, then retry")

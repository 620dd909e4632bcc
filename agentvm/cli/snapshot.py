from typing import Annotated

import typer

from agentvm.cli.options import GuestOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result
from agentvm.errors import InputError

SnapshotArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]", help="The snapshot. A guest's name may stand beside it.")
]


def command(
    words: SnapshotArgument = None,
    guest: GuestOption = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the snapshot instead.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a snapshot of a guest's disk, which stays until you delete it. Default name: snap-<time>."""
    from agentvm.operations import snapshots

    deployment = open_deployment(stack)
    machine, name = snapshots.resolve_names(deployment, words or [], guest)
    guest = machine.name
    if not delete:
        name, frozen = snapshots.take_named(deployment, machine, name)
        print_result(as_json, {"guest": guest, "name": name, "frozen": frozen}, f"Took the snapshot {name} of {guest}.")
    elif name is None:
        raise InputError("--delete: needs a snapshot's name", "`agentvm snapshots` lists them")
    else:
        snapshots.delete(deployment, machine, name)
        print_result(as_json, {"guest": guest, "deleted": name}, f"Deleted the snapshot {name} of {guest}.")

from typing import Annotated

import typer

from agentvm.cli.options import ForceOption, GuestOption, StackOption, open_deployment
from agentvm.cli.snapshot import SnapshotArgument


def command(
    words: SnapshotArgument = None,
    guest: GuestOption = None,
    force: ForceOption = False,
    delete_newer: Annotated[
        bool, typer.Option("--delete-newer", help="Delete the newer snapshots, where the storage needs that (ZFS).")
    ] = False,
    stack: StackOption = None,
) -> None:
    """Put a guest's disk back to a snapshot, by default the newest, and wait for SSH."""
    from agentvm.operations import snapshots
    from agentvm.operations.consent import Consent

    deployment = open_deployment(stack)
    machine, name = snapshots.resolve_names(deployment, words or [], guest)
    snapshot = snapshots.rollback(deployment, machine, name, Consent(force=force, delete_newer=delete_newer))
    print(f"{machine.name} is back at {snapshot.name}, of {snapshot.local_time}.")

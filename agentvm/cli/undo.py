"""snapshot, snapshots, rollback, rebuild."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli import consent
from agentvm.cli.options import (
    ForceOption,
    GuestArgument,
    GuestOption,
    GuestsArgument,
    JsonOption,
    StackOption,
    open_deployment,
    print_json,
)
from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment
    from agentvm.operations.snapshots import Snapshot
    from agentvm.spec import Machine

app = typer.Typer()

WordsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]", help="The snapshot. A guest's name may stand beside it.")
]


@app.command()
def snapshot(
    words: WordsArgument = None,
    guest: GuestOption = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the snapshot instead.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a snapshot of a guest's disk, which stays until you delete it. Default name: snap-<time>."""
    from agentvm.operations import lock
    from agentvm.operations import snapshots as undo

    deployment = open_deployment(stack)
    machine, name = _sorted_out(deployment, words or [], guest)
    with lock.exclusive(deployment):
        if not delete:
            name, at_rest = undo.take(deployment, machine, name)
            report, sentence = {"name": name, "frozen": at_rest}, f"Took the snapshot {name} of {machine.name}."
        elif name is None:
            raise InputError("--delete: needs a snapshot's name", "`agentvm snapshots` lists them")
        else:
            undo.delete(deployment, machine, name)
            report, sentence = {"deleted": name}, f"Deleted the snapshot {name} of {machine.name}."
    if as_json:
        print_json({"guest": machine.name, **report})
    else:
        print(sentence)


@app.command()
def snapshots(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """List snapshots, oldest first."""
    from agentvm.cli.tables import print_table
    from agentvm.hosts import Power
    from agentvm.operations import snapshots as undo

    deployment = open_deployment(stack)
    made = [each for each in deployment.machines(guest) if guest or deployment.vm(each).power() is not Power.ABSENT]
    found = [snapshot for machine in made for snapshot in undo.snapshots(deployment, machine)]
    if as_json:
        print_json({"snapshots": [snapshot.model_dump(mode="json") for snapshot in found]})
    elif found:
        print_table(("GUEST", "SNAPSHOT", "KIND", "TAKEN"), [(s.guest, s.name, s.kind, _when(s)) for s in found])
    else:
        print("There are no snapshots.")


@app.command()
def rollback(
    words: WordsArgument = None,
    guest: GuestOption = None,
    force: ForceOption = False,
    delete_newer: Annotated[
        bool, typer.Option("--delete-newer", help="Delete the newer snapshots, where the storage needs that (ZFS).")
    ] = False,
    stack: StackOption = None,
) -> None:
    """Put a guest's disk back to a snapshot, by default the newest, and wait for SSH."""
    from agentvm.operations import discard, lock
    from agentvm.operations import snapshots as undo
    from agentvm.work import deploy_keys

    deployment = open_deployment(stack)
    machine, name = _sorted_out(deployment, words or [], guest)
    with lock.exclusive(deployment):
        target = undo.find(deployment, machine, name)
        if name is None:
            progress.say(f"{machine.name}'s newest snapshot is {target.name}, of {_when(target)}.")
        newer = undo.review(deployment, machine, target.name)
        if not force:
            discard.review_rollback(deployment, target.name, {machine: newer})
        undo.roll_back(
            deployment,
            machine,
            target.name,
            confirm_deletion=lambda newer: consent.confirm_deletion(newer, delete_newer),
        )
        for line in deploy_keys.lost(deployment, machine):
            progress.say(line)
    print(f"{machine.name} is back at {target.name}, of {_when(target)}.")


@app.command()
def rebuild(guest: GuestArgument = None, force: ForceOption = False, stack: StackOption = None) -> None:
    """Replace one guest with a new one from today's template. Its snapshots go with it."""
    from agentvm.operations import rebuild as rebuilding

    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    rebuilding.rebuild(deployment, machine, force=force)
    print(f"{machine.name} has been rebuilt.")


def _sorted_out(deployment: "Deployment", words: list[str], guest: str | None) -> tuple["Machine", str | None]:
    """The guest and the snapshot's name, from NAME, GUEST, or both in either order."""
    guests = [word for word in words if word in deployment.stack.guests]
    fix = f"write NAME --guest GUEST, where GUEST is one of: {', '.join(deployment.stack.guests)}"
    if len(words) == 2 and len(guests) == 1 and guest in (None, guests[0]):
        return deployment.machine(guests[0]), next(word for word in words if word not in guests)
    if words[1:]:
        raise InputError(f"{' '.join(words)[:100]!r} is not one guest and one snapshot", fix)
    if guests and not guest:
        machine = deployment.machine(guests[0])
        return machine, machine.name if machine.name in deployment.vm(machine).snapshots.times() else None
    if not guest and len(deployment.stack.guests) > 1:
        raise InputError("the stack has several guests", fix)
    return deployment.machine(guest), words[0] if words else None


def _when(snapshot: "Snapshot") -> str:
    return f"{snapshot.taken.astimezone():%Y-%m-%d %H:%M:%S %Z}"

"""The commands' side of promise 8: an early refusal, `--force`, and what to settle once a disk has gone."""

from collections.abc import Collection, Mapping, Sequence

from agentvm import progress
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.guest import made
from agentvm.guest.deployment import Deployment
from agentvm.spec import Machine
from agentvm.work import deploy_keys, unfetched
from agentvm.work.runs.record import Records


def review_deletion(
    deployment: Deployment, names: Sequence[str], resources: Sequence[Resource], *, force: bool
) -> dict[str, str]:
    """Refuse if these guests cannot go. Return the variables for Pulumi, whose steps ask again."""
    # A run that was interrupted may have made a guest, and not told the state.
    machines = {each.name: each for each in (*deployment.machines(), *note_made(deployment, resources))}
    going = [machines[name] for name in names if name in machines]
    for guest in going:
        if config := deployment.vm(guest).config:
            config.require_removable()  # No consent covers a disk that the owner added.
    if force:
        return {unfetched.DISCARD: ",".join(sorted({*unfetched.discarded(), *names}))}
    unfetched.Guests(deployment.files, deployment.host).require_no_loss(going, unfetched.deletion_of(going))
    return {}


def review_rollback(deployment: Deployment, snapshot: str, newer: Mapping[Machine, Collection[str]]) -> None:
    """Refuse if work would be lost. `newer` has the guests, each with the snapshots that would have to be deleted."""
    going = {guest.name: snapshots for guest, snapshots in newer.items()}
    guests(deployment).require_no_loss(list(newer), f"rolls {', '.join(going)} back to {snapshot}", going)


def guests(deployment: Deployment) -> unfetched.Guests:
    """For the guests as the stack file has them."""
    return unfetched.Guests(deployment.files, deployment.host, deployment)


def note_made(deployment: Deployment, resources: Sequence[Resource]) -> list[Machine]:
    """Return the machines of Pulumi's state, and renew their records as a refresh would."""
    machines = {}
    for kind, facts in (("Seed", ()), ("Start", ("firewall", "vm"))):
        for inputs in (each.inputs for each in steps_of_kind(resources, kind)):
            machine = Machine.model_validate(inputs["machine"])
            machines[machine.name] = machine
            made.note(deployment.files, machine, **{fact: inputs[fact] for fact in facts})
    return list(machines.values())


def part_with(deployment: Deployment, guests: Sequence[str]) -> None:
    """Settle the records of guests whose disks have gone."""
    for guest in guests:
        Records(deployment.files).write_off(guest)
        for line in deploy_keys.revocations(deployment.files, guest):
            progress.say(line)
        deploy_keys.forget(deployment.files, guest)


def moved(deployment: Deployment, resources: Sequence[Resource]) -> set[str]:
    """The guests that the stack file no longer has where the state does."""
    declared = {machine.identity for machine in deployment.machines()}
    stated = [(each.name, each.inputs.get("identity")) for each in resources]
    return {name for name, identity in stated if identity and identity not in declared} & set(deployment.stack.guests)

"""Refusing to delete a guest that holds the only copy of some work, and updating the records of deleted guests."""

from collections.abc import Sequence

from agentvm import progress
from agentvm.engine.events import label
from agentvm.engine.resources import Resource, owners_losses
from agentvm.guest import applied, machine_records
from agentvm.guest.deployment import Deployment
from agentvm.operations.consent import Consent
from agentvm.spec import Machine
from agentvm.work import unfetched
from agentvm.work.deploy_keys import keyring
from agentvm.work.runs.record import Records


def check_deletion(
    deployment: Deployment, names: Sequence[str], resources: Sequence[Resource], *, force: bool, stop: bool = False
) -> dict[str, str]:
    """Raise if deleting these guests is unsafe. Return environment variables that tell the Pulumi run the result.

    With `stop`, the guests are powered off once searched. No new work can then appear, so Pulumi need not search again.
    """
    # Include the stack file's guests: an interrupted Pulumi run may have created one that Pulumi's state lacks.
    machines = {each.name: each for each in (*deployment.machines(), *_record_machines(deployment, resources))}
    guests = [machines[name] for name in names if name in machines]
    for guest in guests:
        if config := deployment.vm(guest).config:
            config.require_removable()  # Even with --force, refuse if the VM is protected or has a user-added disk.
    if force:
        return {unfetched.DISCARD: ",".join(sorted({*unfetched.discarded(), *names}))}
    inspector = unfetched.WorkInspector(deployment.files, deployment.host)
    searched = inspector.require_no_loss(guests, unfetched.deletion_of(guests))
    if not stop:
        return {}
    for guest, work in searched.items():
        inspector.stop_searched(guest, work)
    return {unfetched.SEARCHED: ",".join(guest.name for guest in searched)}


def confirm_owners_losses(deleted: Sequence[Resource], resources: Sequence[Resource], consent: Consent) -> None:
    """Get the user's consent before deleting resources that their own program declares, as plain `pulumi` would."""
    if lost := owners_losses(deleted, resources):
        consent.require_removal(f"your own {', '.join(map(label, lost))}")


def work_inspector(deployment: Deployment) -> unfetched.WorkInspector:
    return unfetched.WorkInspector(deployment.files, deployment.host, deployment)


def _record_machines(deployment: Deployment, resources: Sequence[Resource]) -> list[Machine]:
    """Return the machines in Pulumi's state, and save the settings found there in agentvm's record of each machine."""
    for each in applied.from_state(resources).machines.values():
        machine_records.update(deployment.files, each.machine, firewall=each.firewall, vm=each.vm)
    placed = applied.placed_machines(resources)
    for seed in placed:
        machine_records.add(deployment.files, seed.machine, seed.gateway)
    return [machine_records.complete(deployment.files, seed.machine, seed.gateway) for seed in placed]


def close_records(deployment: Deployment, guests: Sequence[str], *, is_rebuilt: bool = False) -> None:
    """For deleted guests, mark the runs whose results were never fetched as lost, and list deploy keys to revoke."""
    for guest in guests:
        Records(deployment.files).mark_lost(guest, is_rebuilt=is_rebuilt)
        for line in keyring.revocations(deployment.files, guest):
            progress.say(line)
        keyring.forget(deployment.files, guest)

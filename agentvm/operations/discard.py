"""Refusing to delete a guest that holds the only copy of some work, and updating the records of deleted guests."""

from collections.abc import Sequence

from agentvm import progress
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.guest import machine_records
from agentvm.guest.deployment import Deployment
from agentvm.spec import Machine
from agentvm.work import unfetched
from agentvm.work.deploy_keys import keyring
from agentvm.work.runs.record import Records


def check_deletion(
    deployment: Deployment, names: Sequence[str], resources: Sequence[Resource], *, force: bool
) -> dict[str, str]:
    """Raise if deleting these guests is unsafe. Return environment variables that tell the Pulumi run about --force."""
    # Include the stack file's guests: an interrupted Pulumi run may have created one that Pulumi's state lacks.
    machines = {each.name: each for each in (*deployment.machines(), *_record_machines(deployment, resources))}
    guests = [machines[name] for name in names if name in machines]
    for guest in guests:
        if config := deployment.vm(guest).config:
            config.require_removable()  # Even with --force, refuse if the VM is protected or has a user-added disk.
    if force:
        return {unfetched.DISCARD: ",".join(sorted({*unfetched.discarded(), *names}))}
    unfetched.WorkInspector(deployment.files, deployment.host).require_no_loss(guests, unfetched.deletion_of(guests))
    return {}


def work_inspector(deployment: Deployment) -> unfetched.WorkInspector:
    return unfetched.WorkInspector(deployment.files, deployment.host, deployment)


def _record_machines(deployment: Deployment, resources: Sequence[Resource]) -> list[Machine]:
    """Return the machines in Pulumi's state, and save the settings found there in agentvm's record of each machine."""
    machines = {}
    for kind, facts in (("Seed", ()), ("Start", ("firewall", "vm"))):
        for inputs in (each.inputs for each in steps_of_kind(resources, kind)):
            machine = Machine.model_validate(inputs["machine"])
            machines[machine.name] = machine
            machine_records.update(deployment.files, machine, **{fact: inputs[fact] for fact in facts})
    return list(machines.values())


def close_records(deployment: Deployment, guests: Sequence[str]) -> None:
    """For deleted guests, mark the runs whose results were never fetched as lost, and list deploy keys to revoke."""
    for guest in guests:
        Records(deployment.files).mark_lost(guest)
        for line in keyring.revocations(deployment.files, guest):
            progress.say(line)
        keyring.forget(deployment.files, guest)

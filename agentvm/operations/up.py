"""The `up`, `down` and `prune` operations."""

from agentvm import progress
from agentvm.engine.resources import guests_at_risk, guests_with_vms
from agentvm.guest import after_rollback
from agentvm.guest.deployment import Deployment
from agentvm.operations import discard, lock, power, preflight, setup, update
from agentvm.operations.consent import Consent
from agentvm.project import StackFiles, edit
from agentvm.work.runs import active


def up(stack: StackFiles, consent: Consent, *, uplink: bool | None = None) -> Deployment:
    """Install missing tools, make the VMs match the stack file, and do any gateway rebuild that `update` postponed."""
    if uplink is not None:
        edit.set_key(stack, ("host", "uplink"), uplink)
    deployment = Deployment(stack, stack.load())
    setup.prepare(deployment.host)
    with lock.exclusive(deployment):
        _apply_stack_file(deployment, consent)
    if update.is_gateway_due(deployment):
        update.renew_gateway(deployment)
    return deployment


def _apply_stack_file(deployment: Deployment, consent: Consent) -> None:
    if not (deployment.files.used or deployment.files.joined):
        deployment.engine().select()  # Create the Pulumi stack if need be: the API token is read through it.
    preflight.require_healthy_host(deployment)
    progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
    engine, resources = preflight.recover_state(deployment)
    changes = engine.preview() if guests_at_risk(resources, resources) else []
    deleted = [change.resource for change in changes if change.operation in ("delete", "replace")]
    deleted_guests = guests_with_vms(deleted)
    variables = discard.check_deletion(deployment, guests_at_risk(deleted, resources), resources, force=consent.force)
    if not consent.assumes_yes and (restarted := active.machines_to_restart(deployment, resources)):
        # Restarting the gateway interrupts every guest, since all of their connections go through it.
        affected = [each for each in deployment.machines() if each in restarted or each.gateway in restarted]
        surviving = [each for each in affected if each.name not in deleted_guests]
        action = f"restarts {', '.join(machine.name for machine in restarted)}"
        power.confirm_interruption(deployment, surviving, action, consent)
    engine.show("up", "--yes", "--skip-preview", variables=variables)
    discard.close_records(deployment, deleted_guests)
    for machine in deployment.machines():
        after_rollback.finish(deployment, machine)


def down(deployment: Deployment, consent: Consent) -> None:
    """Destroy the stack's resources, unless a guest holds unfetched work."""
    with lock.exclusive(deployment):
        engine, resources = preflight.recover_state(deployment)
        guests = guests_at_risk(resources, resources)
        variables = discard.check_deletion(deployment, guests, resources, force=consent.force)
        if resources:
            engine.show("destroy", "--yes", "--skip-preview", variables=variables)
        else:
            progress.say(f"{deployment.files.name} has nothing to delete.")
        discard.close_records(deployment, guests_with_vms(resources))


def prune(deployment: Deployment) -> list[str]:
    """Delete the cached images that nothing uses, and return their names."""
    with lock.exclusive(deployment):
        return deployment.host.images.prune(deployment.stack)

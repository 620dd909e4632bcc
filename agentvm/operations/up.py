"""The `up`, `down` and `prune` operations."""

from agentvm import progress
from agentvm.engine.resources import guests_at_risk, guests_with_vms
from agentvm.guest import after_rollback, ports, supplies
from agentvm.guest.deployment import Deployment
from agentvm.guest.status import is_outdated
from agentvm.operations import (
    discard,
    display,
    downloads,
    interruption,
    lock,
    preflight,
    preview,
    settled,
    setup,
    update,
)
from agentvm.operations.consent import Consent
from agentvm.project import StackFiles, edit
from agentvm.text import printable
from agentvm.work import idle_extensions, views


def up(stack: StackFiles, consent: Consent, *, uplink: bool | None = None, verbose: bool = False) -> Deployment:
    """Install missing tools, make the VMs match the stack file, and do any gateway rebuild that `update` postponed."""
    if uplink is not None:
        edit.set_key(stack, ("host", "uplink"), uplink)
    deployment = Deployment(stack, stack.load())
    setup.prepare(deployment.host)
    with lock.exclusive(deployment):
        _apply_stack_file(deployment, consent, verbose=verbose)
    for name in deployment.stack.guests:
        for line in idle_extensions.of_home(deployment.files, deployment.stack, name):
            progress.say(line)
    if _is_gateway_due(deployment) and not consent.assumes_yes and (busy := interruption.guests_in_use(deployment)):
        progress.say(f"The gateway is left as it is for now, as somebody is using {', '.join(busy)}.")
        progress.say("`agentvm up --yes` rebuilds it anyway.")
    elif update.is_gateway_due(deployment):
        update.renew_gateway(deployment, verbose=verbose)
    for machine in deployment.machines():
        supplies.require_provisioned(deployment, machine)
    return deployment


def _apply_stack_file(deployment: Deployment, consent: Consent, *, verbose: bool) -> None:
    if not (deployment.files.used or deployment.files.joined):
        deployment.engine().select()  # Create the Pulumi stack if need be: the API token is read through it.
    preflight.require_healthy_host(deployment)
    progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
    engine, resources = preflight.recover_state(deployment)
    downloads.fetch_missing(deployment)
    inputs = settled.program_inputs(deployment)
    changes = engine.preview() if resources else []  # Without a state, everything is new.
    summary = preview.summarise(deployment, resources, changes)
    print(printable(preview.as_text(summary)), flush=True)
    if _is_gateway_due(deployment):
        print(
            "The gateway is then rebuilt, as `agentvm update` left it for later, unless a guest is in use.", flush=True
        )

    deleted = [change.resource for change in changes if change.operation in ("delete", "replace")]
    deleted_guests = guests_with_vms(deleted)
    variables = discard.check_deletion(deployment, guests_at_risk(deleted, resources), resources, force=consent.force)
    discard.confirm_owners_losses(deleted, resources, consent)
    interruption.confirm(deployment, resources, summary, consent)
    guests = [*deployment.stack.guests, *deleted_guests]
    display.run_pulumi(engine, ["up"], verbose=verbose, guests=guests, restarts=summary.restarts, variables=variables)
    settled.record(deployment, inputs, engine.resources())
    discard.close_records(deployment, deleted_guests)
    for machine in deployment.machines():
        after_rollback.finish(deployment, machine)
        ports.forward_declared(deployment, machine)
    views.close_all(deployment.files, keep=deployment.stack.guests)  # Another computer may have deleted a guest.


def _is_gateway_due(deployment: Deployment) -> bool:
    """Return whether `update` postponed a rebuild of the gateway, and the gateway still needs it."""
    gateway = deployment.gateway
    return bool(gateway and update.is_gateway_due(deployment) and is_outdated(deployment, gateway))


def down(deployment: Deployment, consent: Consent, *, verbose: bool = False) -> None:
    """Destroy the stack's resources, unless a guest holds unfetched work."""
    with lock.exclusive(deployment):
        engine, resources = preflight.recover_state(deployment)
        guests = guests_at_risk(resources, resources)
        variables = discard.check_deletion(deployment, guests, resources, force=consent.force)
        discard.confirm_owners_losses(resources, resources, consent)
        if resources:
            display.run_pulumi(
                engine, ["destroy"], verbose=verbose, guests=guests_with_vms(resources), variables=variables
            )
        else:
            progress.say(f"{deployment.files.name} has nothing to delete.")
        views.close_all(deployment.files)
        discard.close_records(deployment, guests_with_vms(resources))


def prune(deployment: Deployment, *, dry_run: bool = False) -> dict[str, int | None]:
    """Delete the cached images that nothing uses. Return the size of each, where the host knows it, by name."""
    images = deployment.host.images
    if dry_run:
        return images.unused(deployment.stack)
    with lock.exclusive(deployment):
        sizes = images.unused(deployment.stack)
        return {name: sizes.get(name) for name in images.prune(deployment.stack)}

"""Replacing one machine or the template, with a `pulumi up` that targets only its resources."""

from collections.abc import Callable, Sequence

from agentvm import progress
from agentvm.engine.cli import Engine
from agentvm.engine.resources import PlannedChange, Resource, steps_of_kind
from agentvm.errors import FailedError
from agentvm.guest import after_rollback, gateway_sync, supplies
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.operations import discard, display, downloads, lock, power, preflight, settled
from agentvm.operations.consent import Consent
from agentvm.project import computers
from agentvm.spec import Machine


def rebuild(deployment: Deployment, machine: Machine, consent: Consent, *, verbose: bool = False) -> None:
    """Replace a guest with a new VM from the current template, keeping its address, cloud-init ISO and SSH host key."""
    guest = machine.name
    with lock.exclusive(deployment):
        engine, resources = preflight.recover_state(deployment)
        own = [resource for resource in resources if resource.is_part_of_guest(guest)]
        replace_options = _replace_options(deployment, machine, own)
        _require_current_gateway(resources)
        downloads.fetch_missing(deployment)

        progress.say(f"Planning a new {guest} on {deployment.host.describe()}.")
        if is_settled := settled.holds(deployment, resources):
            targets = [resource for resource in resources if resource.is_part_of_guest(guest) or _is_shared(resource)]
        else:
            targets = _find_guest_targets(engine, resources, guest)
        # This confirms the firewall of the gateway, through which the new guest is configured, and starts it.
        power.bring_up(deployment, [])
        # Otherwise a long bake may come first, during which the guest stays on.
        variables = discard.check_deletion(deployment, [guest], resources, force=consent.force, stop=is_settled)
        arguments = _targeted_up(targets, *replace_options)
        display.run_pulumi(engine, arguments, verbose=verbose, guests=[guest], variables=variables)
        after_rollback.forget(deployment, machine)
        discard.close_records(deployment, [guest], is_rebuilt=True)
    supplies.require_provisioned(deployment, machine)


def rebuild_gateway(deployment: Deployment, gateway: Machine, *, verbose: bool = False) -> None:
    """Replace the gateway VM. Guests keep running, offline until it is back. The caller holds the stack's lock."""
    engine, resources = preflight.recover_state(deployment)
    own = [resource for resource in resources if resource.is_part_of_gateway]
    replace_options = _replace_options(deployment, gateway, own)
    _require_current_gateway(resources)
    # The new gateway would follow the stack file, but the guests would stay on their old links to it. So a guest whose
    # link was changed in the file could end up with another guest's allowlist.
    if moved := sorted(_guests_with_changed_identity(deployment, resources)):
        raise FailedError(f"the gateway was not rebuilt, as the stack moves {', '.join(moved)}", "run `agentvm up`")
    progress.say(f"Planning a new gateway on {deployment.host.describe()}.")
    targets = _find_targets(engine, resources, lambda resource: resource.is_part_of_gateway)
    for guest in deployment.machines():  # Each guest's SSH connection goes through the gateway.
        connection.disconnect(deployment.files, deployment.host, guest)
    try:
        display.run_pulumi(engine, _targeted_up(targets, *replace_options), verbose=verbose)
    except FailedError as error:
        raise FailedError(
            f"the gateway was not rebuilt, and guests may have no network until it is: {error.cause}",
            f"{error.fix}; `agentvm up` finishes the rebuild",
        ) from None


def renew_template(engine: Engine, resources: Sequence[Resource], *, verbose: bool = False) -> None:
    """Build the template (the disk image that VMs are cloned from) again. The caller holds the stack's lock.

    Guests are not affected: the old image is kept for as long as a guest's disk needs it.
    """
    # No machine is selected, which leaves what all machines depend on.
    if targets := _find_targets(engine, resources, lambda _: False):
        display.run_pulumi(engine, _targeted_up(targets), verbose=verbose)


def _require_current_gateway(resources: Sequence[Resource]) -> None:
    """Raise if one new machine would not work with the others, which an older agentvm has configured."""
    if steps_of_kind(resources, "ConfigureGateway") and not steps_of_kind(resources, "Authority"):
        raise gateway_sync.outdated_gateway_error()


def _replace_options(deployment: Deployment, machine: Machine, own: Sequence[Resource]) -> list[str]:
    """Return Pulumi's `--replace` options for the machine's VM, or none if an interrupted rebuild deleted that VM."""
    if not own:
        raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
    if {resource.inputs.get("identity") for resource in own} - {None, machine.identity}:
        raise FailedError(f"{machine.name}'s address or id has changed", "run `agentvm up`, which replaces it")
    for seed in steps_of_kind(own, "Seed"):
        if seed.created:
            computers.require_login_after_restore(deployment.files, f"{machine.name}'s seed", seed.created)
    return [f"--replace={resource.pattern}" for resource in own if resource.is_vm]


def _find_guest_targets(engine: Engine, resources: Sequence[Resource], guest: str) -> list[Resource]:
    """Return what to --target for a new guest, if possible without reading every other machine back from the host.

    Pulumi refreshes its targets before it changes them. So if all that the guest rests on is a target, the preview need
    not find out which of it has drifted.
    """

    def is_own(resource: Resource) -> bool:
        return resource.is_part_of_guest(guest)

    pending = _pending(engine.preview(refresh=False))
    if _other_deletions(pending, is_own):
        return _find_targets(engine, resources, is_own)
    candidates = [*resources, *(change.resource for change in pending)]
    return [resource for resource in candidates if is_own(resource) or _is_shared(resource)]


def _find_targets(engine: Engine, resources: Sequence[Resource], is_own: Callable[[Resource], bool]) -> list[Resource]:
    """Return what to --target: the resources that `is_own` selects, and changed ones that all machines depend on."""
    pending = _pending(engine.preview())
    changed = [change.resource for change in pending if is_own(change.resource) or _is_shared(change.resource)]
    targets = [*changed, *filter(is_own, resources)]
    # The template's VM and its step must agree on which of them deletes it, so they are only updated together.
    if any(target.is_part_of_template for target in targets):
        targets += [resource for resource in resources if resource.is_part_of_template]
    # Despite --target, Pulumi also deletes a resource that was removed from the stack file if it depends on a target.
    unrelated = _other_deletions(pending, is_own)
    if unrelated and any(_is_shared(target) or target.is_part_of_gateway for target in targets):
        names = ", ".join(sorted({resource.machine_name for resource in unrelated}))
        raise FailedError(
            f"nothing was changed, as the stack also deletes from {names}, which rests on what this would update",
            "run `agentvm up` first",
        )
    return targets


def _pending(changes: Sequence[PlannedChange]) -> list[PlannedChange]:
    return [change for change in changes if change.operation not in ("same", "refresh", "read")]


def _other_deletions(pending: Sequence[PlannedChange], is_own: Callable[[Resource], bool]) -> list[Resource]:
    deleted = [change.resource for change in pending if change.operation == "delete"]
    return [resource for resource in deleted if not (is_own(resource) or _is_shared(resource))]


def _targeted_up(targets: Sequence[Resource], *options: str) -> list[str]:
    return ["up", *options, *sorted({f"--target={target.pattern}" for target in targets})]


def _guests_with_changed_identity(deployment: Deployment, resources: Sequence[Resource]) -> set[str]:
    """Return the guests whose VMID or address in the stack file differs from the one in Pulumi's state."""
    declared = {machine.identity for machine in deployment.machines()}
    in_state = [(each.name, each.inputs.get("identity")) for each in resources]
    return {name for name, identity in in_state if identity and identity not in declared} & set(deployment.stack.guests)


def _is_shared(resource: Resource) -> bool:
    # Exclude the `Claim` resource: updating it powers off guests removed from the stack file, which only `up` may do.
    return resource.is_shared and resource.kind != "Claim"

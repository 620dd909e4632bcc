"""Replacing one machine, or the template, by an update that Pulumi confines to it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from agentvm import progress
from agentvm.engine.cli import Engine
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.errors import FailedError
from agentvm.guest import after_rollback, boot
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.operations import discard, lock, power, up
from agentvm.project import computers
from agentvm.spec import Machine


def rebuild(deployment: Deployment, machine: Machine, *, force: bool = False) -> None:
    """The seed stays, and with it the slot. The host key goes with the guest's name."""
    guest = machine.name
    with lock.exclusive(deployment):
        engine, resources = up.recovered(deployment)
        own = [resource for resource in resources if resource.is_part_of_guest(guest)]
        replacing = _replacing(deployment, machine, own)
        if machine.gateway:
            boot.confirm(deployment.host, machine.gateway, deployment.firewall(machine.gateway))

        progress.say(f"Planning a new {guest} on {deployment.host.describe()}.")
        with ThreadPoolExecutor(1) as beside:
            reviewed = beside.submit(discard.review_deletion, deployment, [guest], resources, force=force)
            targets = _targets(engine, own, lambda resource: resource.is_part_of_guest(guest))
        variables = reviewed.result()
        power.bring_up(deployment, [])  # The gateway, through which the new guest is configured.
        _update(engine, targets, *replacing, variables=variables)
        after_rollback.forget(deployment, machine)
        discard.part_with(deployment, [guest])


def rebuild_gateway(deployment: Deployment, gateway: Machine) -> None:
    """For a caller that holds the lock. The guests run on, and meanwhile their links lead nowhere."""
    engine, resources = up.recovered(deployment)
    own = [resource for resource in resources if resource.is_part_of_gateway]
    replacing = _replacing(deployment, gateway, own)
    # The gateway would give today's lists to whichever guest is still on each slot.
    if moved := sorted(discard.moved(deployment, resources)):
        raise FailedError(f"the gateway was not rebuilt, as the stack moves {', '.join(moved)}", "run `agentvm up`")
    progress.say(f"Planning a new gateway on {deployment.host.describe()}.")
    targets = _targets(engine, own, lambda resource: resource.is_part_of_gateway)
    for guest in deployment.machines():
        connection.disconnect(deployment.files, deployment.host, guest)  # These connections run through it.
    try:
        _update(engine, targets, *replacing)
    except FailedError:
        raise FailedError(
            "the gateway was not rebuilt, and guests may have no network until it is",
            "mend what Pulumi reports above, and run `agentvm up`",
        ) from None


def renew_template(engine: Engine) -> None:
    """For a caller that holds the lock. Guests are whole copies, or hold their own links to the old image."""
    if targets := _targets(engine, [], lambda resource: resource.is_part_of_template):
        _update(engine, targets)


def _replacing(deployment: Deployment, machine: Machine, own: Sequence[Resource]) -> list[str]:
    """Pulumi's option for it. None is needed where an interrupted rebuild has deleted the VM already."""
    if not own:
        raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
    if {resource.inputs.get("identity") for resource in own} - {None, machine.identity}:
        raise FailedError(f"{machine.name}'s address or id has changed", "run `agentvm up`, which replaces it")
    for seed in steps_of_kind(own, "Seed"):
        if seed.created:
            computers.require_way_in(deployment.files, f"{machine.name}'s seed", seed.created)
    return [f"--replace={resource.pattern}" for resource in own if resource.is_vm]


def _targets(engine: Engine, own: Sequence[Resource], is_own: Callable[[Resource], bool]) -> list[Resource]:
    """List these resources, what the program would add to them, and the pending changes to what they depend on."""
    pending = [change for change in engine.preview() if change.operation not in ("same", "refresh", "read")]
    candidates = [*own, *(change.resource for change in pending)]
    targets = [resource for resource in candidates if is_own(resource) or _is_shared(resource)]
    # Along with a target, Pulumi would delete whatever depends on it and has left the program.
    deleted = [change.resource for change in pending if change.operation == "delete"]
    gone = [resource for resource in deleted if not (is_own(resource) or _is_shared(resource))]
    if gone and any(_is_shared(target) or target.is_part_of_gateway for target in targets):
        names = ", ".join(sorted({resource.machine_name for resource in gone}))
        raise FailedError(
            f"nothing was changed, as the stack also deletes from {names}, which rests on what this would update",
            "run `agentvm up` first",
        )
    return targets


def _update(
    engine: Engine, targets: Sequence[Resource], *options: str, variables: dict[str, str] | None = None
) -> None:
    confined = sorted({f"--target={target.pattern}" for target in targets})
    engine.show("up", "--yes", "--skip-preview", *options, *confined, variables=variables)


def _is_shared(resource: Resource) -> bool:
    # Updating the claim switches off the guests that have left the stack, which only `up` may do.
    return resource.is_shared and resource.kind != "Claim"

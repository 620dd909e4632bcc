"""Replacing one machine, or the template, by an update that Pulumi confines to it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.guest import boot, restoring, ssh
from agentvm.guest.deployment import Deployment
from agentvm.project import computers
from agentvm.project.engine import Engine
from agentvm.project.recovery import Resource
from agentvm.spec import Machine
from agentvm.workstation import lifecycle, locking, losing, power


def rebuild(deployment: Deployment, machine: Machine, *, force: bool = False) -> None:
    """The seed stays, and with it the slot. The host key goes with the guest's name."""
    guest = machine.name
    with locking.exclusive(deployment):
        engine, resources = lifecycle.recovered(deployment)
        own = [resource for resource in resources if _is_part_of(guest, resource["urn"])]
        replacing = _replacing(deployment, machine, own)
        if machine.gateway:
            boot.confirm(deployment.host, machine.gateway, deployment.firewall(machine.gateway))

        progress.say(f"Planning a new {guest} on {deployment.host.describe()}.")
        with ThreadPoolExecutor(1) as beside:
            reviewed = beside.submit(losing.review_deletion, deployment, [guest], resources, force=force)
            targets = _targets(engine, own, lambda urn: _is_part_of(guest, urn))
        variables = reviewed.result()
        power.bring_up(deployment, [])  # The gateway, through which the new guest is configured.
        _update(engine, targets, *replacing, variables=variables)
        restoring.forget(deployment, machine)
        losing.part_with(deployment, [guest])


def rebuild_gateway(deployment: Deployment, gateway: Machine) -> None:
    """For a caller that holds the lock. The guests run on, and meanwhile their links lead nowhere."""
    engine, resources = lifecycle.recovered(deployment)
    own = [resource for resource in resources if _is_gateways(resource["urn"])]
    replacing = _replacing(deployment, gateway, own)
    # The gateway would give today's lists to whichever guest is still on each slot.
    if moved := sorted(losing.moved(deployment, resources)):
        raise FailedError(f"the gateway was not rebuilt, as the stack moves {', '.join(moved)}", "run `agentvm up`")
    progress.say(f"Planning a new gateway on {deployment.host.describe()}.")
    targets = _targets(engine, own, _is_gateways)
    for guest in deployment.machines():
        ssh.disconnect(deployment.files, deployment.host, guest)  # These connections run through it.
    try:
        _update(engine, targets, *replacing)
    except FailedError:
        raise FailedError(
            "the gateway was not rebuilt, and guests may have no network until it is",
            "mend what Pulumi reports above, and run `agentvm up`",
        ) from None


def renew_template(engine: Engine) -> None:
    """For a caller that holds the lock. Guests are whole copies, or hold their own links to the old image."""
    if targets := _targets(engine, [], is_templates):
        _update(engine, targets)


def is_templates(urn: str) -> bool:
    return "agentvm:index:GuestTemplate" in _kinds(urn)


def _replacing(deployment: Deployment, machine: Machine, own: Sequence[Resource]) -> list[str]:
    """Pulumi's option for it. None is needed where an interrupted rebuild has deleted the VM already."""
    if not own:
        raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
    if {resource.get("inputs", {}).get("identity") for resource in own} - {None, machine.identity}:
        raise FailedError(f"{machine.name}'s address or id has changed", "run `agentvm up`, which replaces it")
    for seed in [each for each in own if each["type"].endswith(":Seed") and "created" in each]:
        computers.require_way_in(deployment.files, f"{machine.name}'s seed", datetime.fromisoformat(seed["created"]))
    return [f"--replace={_pattern(resource['urn'])}" for resource in own if losing.is_vm(resource["urn"])]


def _targets(engine: Engine, own: Sequence[Resource], is_own: Callable[[str], bool]) -> set[str]:
    """These resources, what the program would add to them, and the changes that wait in what they rest on."""
    pending = [step for step in engine.preview() if step["op"] not in ("same", "refresh", "read")]
    targets = {each["urn"] for each in (*own, *pending) if is_own(each["urn"]) or _is_shared(each["urn"])}
    # Pulumi would take whatever has left the program, and rests on a target, along with that target.
    gone = [step for step in pending if step["op"] == "delete" and step["urn"] not in targets]
    if gone and any(_is_shared(urn) or _is_gateways(urn) for urn in targets):
        names = ", ".join(sorted({step["urn"].split("::")[-1].partition(".")[0] for step in gone}))
        raise FailedError(
            f"nothing was changed, as the stack also deletes from {names}, which rests on what this would update",
            "run `agentvm up` first",
        )
    return targets


def _update(engine: Engine, targets: set[str], *options: str, variables: dict[str, str] | None = None) -> None:
    confined = [f"--target={_pattern(urn)}" for urn in sorted(targets)]
    engine.show("up", "--yes", "--skip-preview", *options, *confined, variables=variables)


def _pattern(urn: str) -> str:
    """Pulumi refuses a plain name that the state lacks, as it does after a failure."""
    return urn.replace(":pulumi:", ":*:", 1)


def _is_part_of(guest: str, urn: str) -> bool:
    return "agentvm:index:AgentVm" in _kinds(urn) and urn.split("::")[-1].partition(".")[0] == guest


def _is_gateways(urn: str) -> bool:
    return "agentvm:index:EgressGateway" in _kinds(urn)


def _is_shared(urn: str) -> bool:
    """The template, the bridge, or one of the steps that every machine rests on."""
    kinds = _kinds(urn)
    if kinds[0].endswith(":Claim"):
        return False  # Its update switches off the guests that have left the stack, which is for `up` to do.
    return (
        is_templates(urn) or kinds[-1].endswith(":OwnBridge") or kinds[0].startswith("pulumi-python:dynamic/agentvm:")
    )


def _kinds(urn: str) -> list[str]:
    return urn.split("::")[-2].split("$")

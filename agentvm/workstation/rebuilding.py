"""Replacing one guest, by an update that Pulumi confines to that guest and the template."""

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.guest import boot, restoring
from agentvm.guest.deployment import Deployment
from agentvm.spec import Machine
from agentvm.workstation import lifecycle


def rebuild(deployment: Deployment, machine: Machine, confirm_loss: lifecycle.ConfirmLoss) -> None:
    """The seed stays, and with it the slot. The host key goes with the guest's name."""
    guest = machine.name
    with lifecycle.exclusive(deployment):
        engine, resources = lifecycle.recovered(deployment)
        own = [resource for resource in resources if _is_part_of(guest, resource["urn"])]
        if not (vm := next((resource["urn"] for resource in own if lifecycle.guests_among([resource])), None)):
            raise FailedError(f"{guest} has not been made", "run `agentvm up`")
        if lifecycle.moved(deployment, own):
            raise FailedError(f"{guest}'s address or id has changed", "run `agentvm up`, which replaces it")
        if machine.gateway:
            boot.confirm(deployment.host, machine.gateway, deployment.firewall(machine.gateway))

        progress.say(f"Planning a new {guest} on {deployment.host.describe()}.")
        pending = [step for step in engine.preview() if step["op"] not in ("same", "refresh")]
        shared = {step["urn"] for step in pending if _is_shared(step["urn"])}
        targets = shared | {each["urn"] for each in (*own, *pending) if _is_part_of(guest, each["urn"])}
        # Pulumi would take whatever has left the program, and rests on a target, along with that target.
        if shared and (gone := [step for step in pending if step["op"] == "delete" and step["urn"] not in targets]):
            names = ", ".join(sorted({step["urn"].split("::")[-1].partition(".")[0] for step in gone}))
            raise FailedError(
                f"nothing was changed, as the stack also deletes from {names}, which rests on what this would update",
                "run `agentvm up` first",
            )

        confirm_loss(lifecycle.losses(deployment, [guest], resources))
        lifecycle.bring_up(deployment, [])  # The gateway, through which the new guest is configured.
        # As patterns, since Pulumi refuses a plain target that the state lacks, as it does after a failure.
        confined = [f"--target={urn.replace(':pulumi:', ':*:', 1)}" for urn in sorted(targets)]
        engine.show("up", "--yes", "--skip-preview", f"--replace={vm}", *confined)
        restoring.forget(deployment, machine)
        lifecycle.part_with(deployment, [guest])


def _is_part_of(guest: str, urn: str) -> bool:
    *_, kinds, name = urn.split("::")
    return "agentvm:index:AgentVm" in kinds.split("$") and name.partition(".")[0] == guest


def _is_shared(urn: str) -> bool:
    """The template, or one of the steps that every machine rests on."""
    kinds = urn.split("::")[-2].split("$")
    return "agentvm:index:GuestTemplate" in kinds or kinds[0].startswith("pulumi-python:dynamic/agentvm:")

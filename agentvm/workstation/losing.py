"""Promise 8: what would go with a guest's disk, and what is left to settle once it has gone."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agentvm import progress
from agentvm.guest import deploy_keys
from agentvm.guest.code import unfetched
from agentvm.guest.deployment import Deployment
from agentvm.guest.runs.record import Records
from agentvm.project.recovery import Resource
from agentvm.spec import Machine
from agentvm.workstation import activity

# Is given each guest that would be deleted, with the work that would go with it. It raises to refuse.
ConfirmLoss = Callable[[Mapping[str, Sequence[str]]], None]


def losses(deployment: Deployment, guests: Sequence[str], resources: Sequence[Resource]) -> dict[str, list[str]]:
    """The unfetched work on each of these guests, which are among the `resources`."""
    # No consent covers a disk that the owner added, so this refuses outright.
    for seed in [each for each in resources if ":Seed::" in each["urn"]]:
        if (made := Machine.model_validate(seed["inputs"]["machine"])).name in guests:
            deployment.host.require_removable(made)
    elsewhere = moved(deployment, resources)
    progress.say(f"Looking for unfetched work on {', '.join(guests)}.")
    # One that does not answer gets its line from `at_risk`.
    asked = [machine for machine in deployment.machines() if machine.name in set(guests) - elsewhere]
    with ThreadPoolExecutor() as pool:
        going = pool.submit(activity.of, deployment, asked)
        work = {guest: pool.submit(unfetched.at_risk, deployment, guest) for guest in set(guests) - elsewhere}
    active, found = going.result().runs, {}
    for guest in guests:
        runs = Records(deployment.files).open(guest)
        found[guest] = [f"run {run.id} has not been collected: see `agentvm runs`" for run in runs]
        others = [run for run in active.get(guest, []) if run not in {own.id for own in runs}]
        found[guest] += [f"run {run}, which another computer started, has not ended" for run in others]
        found[guest] += work[guest].result() if guest in work else [unfetched.unasked("its address or id has changed")]
    return found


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
    made = [(each["urn"].split("::")[-1], each.get("inputs", {}).get("identity")) for each in resources]
    return {name for name, identity in made if identity and identity not in declared} & set(deployment.stack.guests)


def guests_among(entries: list[dict[str, Any]]) -> list[str]:
    """The guests whose VMs are among these resources or steps."""
    urns = [entry["urn"] for entry in entries]
    return sorted({urn.split("::")[-1] for urn in urns if is_vm(urn) and "AgentVm$" in urn.split("::")[-2]})


def is_vm(urn: str) -> bool:
    return urn.split("::")[-2].endswith((":LocalVm", ":VmLegacy"))

"""up, down, start and stop, as the commands do them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.guest import boot, deploy_keys, restoring, ssh
from agentvm.guest.code import unfetched
from agentvm.guest.deployment import Deployment
from agentvm.guest.runs.record import Records
from agentvm.hosts import Power
from agentvm.project.engine import Engine
from agentvm.project.recovery import Resource, recover
from agentvm.spec import Machine
from agentvm.workstation import setup

# Is given each guest that would be deleted, with the work that would go with it. It raises to refuse.
ConfirmLoss = Callable[[Mapping[str, Sequence[str]]], None]


def up(deployment: Deployment, confirm_loss: ConfirmLoss) -> None:
    setup.prepare(deployment.host)
    with exclusive(deployment):
        findings = deployment.host.diagnose(deployment.stack)
        if problems := [finding for finding in findings if finding.result == "problem"]:
            more = f" (and {len(problems) - 1} more: see `agentvm doctor`)" if problems[1:] else ""
            raise FailedError(f"{problems[0].name}: {problems[0].detail}{more}", str(problems[0].fix))
        progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
        engine, resources = recovered(deployment)
        steps = engine.preview() if guests_among(resources) else []
        if doomed := guests_among([step for step in steps if step["op"] in ("delete", "replace")]):
            confirm_loss(losses(deployment, doomed, resources))
        engine.show("up", "--yes", "--skip-preview")
        part_with(deployment, doomed)
        for machine in deployment.machines():
            restoring.finish(deployment, machine)


def down(deployment: Deployment, confirm_loss: ConfirmLoss) -> None:
    with exclusive(deployment):
        engine, resources = recovered(deployment)
        if guests := guests_among(resources):
            confirm_loss(losses(deployment, guests, resources))
        engine.show("destroy", "--yes", "--skip-preview")
        part_with(deployment, guests)


def start(deployment: Deployment, machines: Sequence[Machine]) -> None:
    with exclusive(deployment):
        for name in [machine.name for machine in machines if restoring.is_unfinished(deployment, machine)]:
            progress.say(f"warning: {name}'s last rollback did not finish; to be sure of its disk, roll back again")
        bring_up(deployment, machines)


def bring_up(deployment: Deployment, machines: Sequence[Machine]) -> None:
    """`start`, for a caller that holds the lock. It is also the second half of a rollback."""

    def switch_on(machine: Machine) -> None:
        if deployment.host.power(machine) is Power.STOPPED:
            progress.say(f"Starting {machine.name}.")
            ssh.disconnect(deployment.files, deployment.host, machine)
            if restoring.is_unfinished(deployment, machine):
                deployment.host.refit(machine)
        boot.confirm_and_start(deployment.host, machine, deployment.firewall(machine))

    def reach(machine: Machine) -> None:
        deployment.ssh(machine, ssh.ADMIN).wait()
        restoring.finish(deployment, machine)
        progress.say(f"{machine.name} is running.")

    gateway = [deployment.gateway] if deployment.gateway else []
    _for_each([*gateway, *machines], switch_on)
    _for_each(gateway, reach)
    _for_each(machines, reach)


def stop(deployment: Deployment, machines: Sequence[Machine]) -> None:
    def stop_one(machine: Machine) -> None:
        ssh.disconnect(deployment.files, deployment.host, machine)
        deployment.host.stop(machine, graceful=True)
        progress.say(f"{machine.name} is {deployment.host.power(machine)}.")

    with exclusive(deployment):
        _for_each(machines, stop_one)
        powers = map(deployment.host.power, deployment.machines())
        if deployment.gateway and Power.RUNNING not in powers:
            stop_one(deployment.gateway)


@contextmanager
def exclusive(deployment: Deployment, *, wait: bool = False) -> Iterator[None]:
    lock = FileLock(deployment.files.private("command.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        busy = f"another agentvm command is changing {deployment.files.name}"
        if not wait:
            raise FailedError(busy, "wait for it") from None
        progress.say(f"Waiting, as {busy}.")
        lock.acquire(timeout=-1)
    try:
        yield
    finally:
        lock.release()


def recovered(deployment: Deployment) -> tuple[Engine, list[Resource]]:
    engine = deployment.engine()
    resources = recover(engine)
    for leftover in deployment.host.clear_leftovers(deployment.stack, resources):
        progress.say(f"Removed what an interrupted run left: {leftover}.")
    return engine, resources


def losses(deployment: Deployment, guests: Sequence[str], resources: Sequence[Resource]) -> dict[str, list[str]]:
    """The unfetched work on each of these guests, which are among the `resources`."""
    elsewhere = moved(deployment, resources)
    progress.say(f"Looking for unfetched work on {', '.join(guests)}.")
    found = {}
    for guest in guests:
        runs = Records(deployment.files).open(guest)
        found[guest] = [f"run {run.id} has not been collected: see `agentvm runs`" for run in runs]
        if guest in elsewhere:
            found[guest].append(unfetched.unasked("its address or id has changed"))
        else:
            found[guest] += unfetched.at_risk(deployment, guest)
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
    urns = [entry["urn"].split("::") for entry in entries]
    return sorted({name for *_, kind, name in urns if "AgentVm$" in kind and kind.endswith((":LocalVm", ":VmLegacy"))})


def _for_each(machines: Sequence[Machine], action: Callable[[Machine], None]) -> None:
    with ThreadPoolExecutor(max(len(machines), 1)) as pool:
        list(pool.map(action, machines))

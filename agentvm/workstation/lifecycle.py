"""up, down, start and stop, as the commands do them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from filelock import FileLock, Timeout

from agentvm import files, progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest import boot, deploy_keys, restoring, ssh
from agentvm.guest.code import unfetched
from agentvm.guest.deployment import Deployment
from agentvm.guest.runs.record import Records
from agentvm.hosts import Power
from agentvm.project import locks
from agentvm.project.engine import Engine
from agentvm.project.recovery import Resource, recover
from agentvm.spec import Machine
from agentvm.text import printable
from agentvm.waiting import eventually
from agentvm.workstation import activity, setup

# Is given each guest that would be deleted, with the work that would go with it. It raises to refuse.
ConfirmLoss = Callable[[Mapping[str, Sequence[str]]], None]
# Is given each guest's runs that would be cut short, and what would do that. It raises to refuse.
ConfirmInterruption = Callable[[Mapping[str, Sequence[str]], str], None]


def up(
    deployment: Deployment, confirm_loss: ConfirmLoss, confirm_interruption: ConfirmInterruption | None = None
) -> None:
    setup.prepare(deployment.host)
    with exclusive(deployment):
        if not (deployment.files.used or deployment.files.joined):
            deployment.engine().select()  # After `down --all` there is no Pulumi stack to read a stored token from.
        require_health(deployment)
        progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
        engine, resources = recovered(deployment)
        steps = engine.preview() if guests_among(resources) else []
        if doomed := guests_among([step for step in steps if step["op"] in ("delete", "replace")]):
            confirm_loss(losses(deployment, doomed, resources))
        if confirm_interruption and (restarted := activity.restarts(deployment, resources)):
            # Every guest's connections go through the gateway.
            cut = [each for each in deployment.machines() if each in restarted or each.gateway in restarted]
            what = f"restarts {', '.join(machine.name for machine in restarted)}"
            _spare_runs(deployment, [each for each in cut if each.name not in doomed], what, confirm_interruption)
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


def start(deployment: Deployment, machines: Sequence[Machine], running: list[str] | None = None) -> None:
    with exclusive(deployment):
        for name in [machine.name for machine in machines if restoring.is_unfinished(deployment, machine)]:
            progress.say(f"warning: {name}'s last rollback did not finish; to be sure of its disk, roll back again")
        bring_up(deployment, machines, running)


def bring_up(deployment: Deployment, machines: Sequence[Machine], running: list[str] | None = None) -> None:
    """`start`, for a caller that holds the lock. It is also the second half of a rollback.

    A guest that fails holds up no other. Those that answer are added to `running`, even if this then raises.
    """

    def switch_on(machine: Machine, turn: Callable[[], object] | None = None) -> None:
        if deployment.host.power(machine) is Power.STOPPED:
            progress.say(f"Starting {machine.name}.")
            ssh.disconnect(deployment.files, deployment.host, machine)
            if restoring.is_unfinished(deployment, machine):
                deployment.host.refit(machine)
        boot.confirm_and_start(deployment.host, machine, deployment.firewall(machine), turn=turn)

    def reach(machine: Machine) -> None:
        deployment.ssh(machine, ssh.ADMIN).wait()
        restoring.finish(deployment, machine)
        progress.say(f"{machine.name} is running.")

    def bring_guest(machine: Machine) -> None:
        switch_on(machine, gateway_on.result)
        gateway_answers.result()
        reach(machine)
        if running is not None:
            running.append(machine.name)

    def reach_gateway() -> None:
        gateway_on.result()
        _for_each(gateway, reach)

    gateway = [deployment.gateway] if deployment.gateway else []
    with ThreadPoolExecutor(len(machines) + 2) as pool:
        gateway_on = pool.submit(_for_each, gateway, switch_on)
        gateway_answers = pool.submit(reach_gateway)
        guests = {machine.name: pool.submit(bring_guest, machine) for machine in machines}
    gateway_answers.result()
    _raise_failures(guests)


def stop(
    deployment: Deployment, machines: Sequence[Machine], confirm_interruption: ConfirmInterruption | None = None
) -> None:
    with exclusive(deployment):
        if confirm_interruption:
            _spare_runs(
                deployment, machines, f"stops {', '.join(each.name for each in machines)}", confirm_interruption
            )
        _for_each(machines, partial(switch_off, deployment))
        powers = map(deployment.host.power, deployment.machines())
        if deployment.gateway and Power.RUNNING not in powers:
            switch_off(deployment, deployment.gateway)


def switch_off(deployment: Deployment, machine: Machine) -> None:
    ssh.disconnect(deployment.files, deployment.host, machine)
    deployment.host.stop(machine, graceful=True)
    progress.say(f"{machine.name} is {deployment.host.power(machine)}.")


@contextmanager
def exclusive(deployment: Deployment, *, wait: bool = False) -> Iterator[None]:
    engine = Engine(deployment.files)
    lock = FileLock(locks.command_lock(deployment.files), timeout=0)
    # Before our lock is taken too, since the sight of that stops a plain `pulumi up`.
    if not wait:
        locks.refuse_beside_engine(engine)
    elif holder := locks.engine_holder(engine):
        progress.say(f"Waiting, as {holder}. If it has gone, run `pulumi cancel`.")
        eventually(lambda: not locks.engine_holder(engine), timeout=math.inf, interval=1)
    try:
        lock.acquire()
    except Timeout:
        busy = f"another agentvm command is changing {deployment.files.name}"
        if not wait:
            raise FailedError(busy, "wait for it") from None
        progress.say(f"Waiting, as {busy}.")
        lock.acquire(timeout=-1)
    try:
        locks.refuse_beside_engine(engine)
        with files.needing_room():
            yield
    finally:
        lock.release()


def require_health(deployment: Deployment) -> None:
    findings = deployment.host.diagnose(deployment.stack)
    if problems := [finding for finding in findings if finding.result == "problem"]:
        more = f" (and {len(problems) - 1} more: see `agentvm doctor`)" if problems[1:] else ""
        raise FailedError(f"{problems[0].name}: {problems[0].detail}{more}", str(problems[0].fix))


def recovered(deployment: Deployment) -> tuple[Engine, list[Resource]]:
    deployment.host.prepare_engine()
    engine = deployment.engine()
    resources = recover(engine)
    for leftover in deployment.host.clear_leftovers(deployment.stack, resources):
        progress.say(f"Removed what an interrupted run left: {leftover}.")
    return engine, resources


def losses(deployment: Deployment, guests: Sequence[str], resources: Sequence[Resource]) -> dict[str, list[str]]:
    """The unfetched work on each of these guests, which are among the `resources`."""
    elsewhere = moved(deployment, resources)
    progress.say(f"Looking for unfetched work on {', '.join(guests)}.")
    # One that does not answer gets its line from `at_risk`.
    asked = [machine for machine in deployment.machines() if machine.name in set(guests) - elsewhere]
    active, found = activity.of(deployment, asked).runs, {}
    for guest in guests:
        runs = Records(deployment.files).open(guest)
        found[guest] = [f"run {run.id} has not been collected: see `agentvm runs`" for run in runs]
        others = [run for run in active.get(guest, []) if run not in {own.id for own in runs}]
        found[guest] += [f"run {run}, which another computer started, has not ended" for run in others]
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
    urns = [entry["urn"] for entry in entries]
    return sorted({urn.split("::")[-1] for urn in urns if is_vm(urn) and "AgentVm$" in urn.split("::")[-2]})


def is_vm(urn: str) -> bool:
    return urn.split("::")[-2].endswith((":LocalVm", ":VmLegacy"))


def _spare_runs(deployment: Deployment, guests: Sequence[Machine], what: str, confirm: ConfirmInterruption) -> None:
    """A guest that does not answer is no reason to refuse: a restart may be just what it needs."""
    found = activity.of(deployment, guests)
    for guest in found.silent:
        progress.say(f"warning: {guest} could not be asked whether it has a run going")
    if found.runs:
        confirm(found.runs, what)


def _raise_failures(outcomes: Mapping[str, Future[None]]) -> None:
    """The first is raised, and the others are said."""
    failures = [(name, error) for name, outcome in outcomes.items() if (error := outcome.exception())]
    for name, error in failures[1:]:
        if not isinstance(error, AgentvmError | OSError):
            raise error
        progress.say(printable(f"error: {name}: {error}"))
    if failures:
        raise failures[0][1]


def _for_each(machines: Sequence[Machine], action: Callable[[Machine], None]) -> None:
    with ThreadPoolExecutor(max(len(machines), 1)) as pool:
        list(pool.map(action, machines))

"""Starting and stopping machines."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from agentvm import progress, readings
from agentvm.errors import AgentvmError
from agentvm.guest import after_rollback, boot, ports, supplies
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.hosts import Power
from agentvm.operations import discard, lock
from agentvm.operations.consent import Consent
from agentvm.spec import Machine
from agentvm.text import printable
from agentvm.work import views
from agentvm.work.disk_contents import DiskRecords
from agentvm.work.in_use import Use
from agentvm.work.runs import active, follow
from agentvm.work.runs.record import Outcome


def start(deployment: Deployment, machines: Sequence[Machine]) -> None:
    """Start these guests. For each one that starts, report its ended runs, even if another guest fails to start."""
    running: list[str] = []
    try:
        with lock.exclusive(deployment):
            for name in [machine.name for machine in machines if after_rollback.is_unfinished(deployment, machine)]:
                progress.say(f"warning: {name}'s last rollback did not finish; to be sure of its disk, roll back again")
            bring_up(deployment, machines, running)
    finally:
        if running:
            _report_ended_runs(deployment, running)


def bring_up(
    deployment: Deployment,
    machines: Sequence[Machine],
    running: list[str] | None = None,
    *,
    before_secrets: Callable[[str], None] | None = None,
) -> None:
    """Start the gateway and then these guests, finish any rollback, and deliver their secrets.

    The caller holds the lock. `before_secrets` is passed to `after_rollback.finish`.

    A guest that fails does not delay the others. Each guest that comes up is added to `running`, even if this raises.
    """

    def switch_on(machine: Machine, wait_before_start: Callable[[], object] | None = None) -> None:
        just_read: readings.Answers = {}
        with readings.shared(just_read):
            is_off = deployment.vm(machine).power() is Power.STOPPED
        if is_off:
            just_read.clear()
            progress.say(f"Starting {machine.name}.")
            connection.disconnect(deployment.files, deployment.host, machine)
            if after_rollback.is_unfinished(deployment, machine) and (config := deployment.vm(machine).config):
                config.restore_hardware()
        firewall = deployment.firewall(machine)
        boot.confirm_and_start(
            deployment.files,
            deployment.host,
            machine,
            firewall,
            wait_before_start=wait_before_start,
            just_read=just_read,
        )

    def wait_until_ready(machine: Machine) -> None:
        with ThreadPoolExecutor(1) as background:
            if machine.warm:  # It resumes without booting, so SSH is the slow part. Log both users in at once.
                background.submit(deployment.ssh(machine, connection.DEV).open)
            deployment.ssh(machine, connection.ADMIN).wait()
        was_rolled_back = after_rollback.is_unfinished(deployment, machine)
        after_rollback.finish(deployment, machine, before_secrets)
        if not was_rolled_back:
            supplies.offer_secrets(deployment, machine)
        progress.say(f"{machine.name} is running.")

    def start_guest(machine: Machine) -> None:
        switch_on(machine, gateway_started.result)
        gateway_ready.result()
        wait_until_ready(machine)
        ports.forward_declared(deployment, machine)
        if running is not None:
            running.append(machine.name)

    def wait_for_gateway() -> None:
        gateway_started.result()
        if gateway:
            wait_until_ready(gateway)

    gateway = deployment.gateway
    with ThreadPoolExecutor(len(machines) + 2) as pool:
        gateway_started = pool.submit(lambda: switch_on(gateway) if gateway else None)
        gateway_ready = pool.submit(wait_for_gateway)
        guests = {machine.name: pool.submit(start_guest, machine) for machine in machines}
    gateway_ready.result()
    _raise_first_failure(guests)


def stop(deployment: Deployment, machines: Sequence[Machine], consent: Consent) -> None:
    """Shut down these guests, and the gateway if no guest is left running. --yes skips the check for active runs."""

    def stop_guest(guest: Machine) -> None:
        views.close(deployment.files, guest.name)
        may_inspect = not consent.assumes_yes and guest.name not in unreachable
        is_inspected = may_inspect and deployment.vm(guest).power() is Power.RUNNING
        work_keys = discard.work_inspector(deployment).inspect(guest).keys if is_inspected else None
        _switch_off(deployment, guest)
        if work_keys is not None:  # Note what work the disk holds, so that deleting the guest need not boot it.
            DiskRecords(deployment.files, deployment.vm(guest)).record_stopped(work_keys)

    with lock.exclusive(deployment):
        action = f"stops {', '.join(each.name for each in machines)}"
        unreachable = [] if consent.assumes_yes else _confirm_interruption(deployment, machines, action, consent)
        with ThreadPoolExecutor(max(len(machines), 1)) as pool:
            list(pool.map(stop_guest, machines))
        if not any(deployment.vm(guest).power() is Power.RUNNING for guest in deployment.machines()):
            stop_gateway_and_witness(deployment)


def _confirm_interruption(
    deployment: Deployment, guests: Sequence[Machine], action: str, consent: Consent
) -> list[str]:
    """Get the user's consent if these guests have active runs. Return the guests that could not be reached.

    An unreachable guest causes only a warning, since stopping it may be what repairs it.
    """
    runs = active.find_runs(deployment, guests)
    for guest in runs.unreachable_guests:
        progress.say(f"warning: {guest} could not be asked whether it has a run going")
    if runs.by_guest:
        consent.require_interruption({name: Use(ids).lines() for name, ids in runs.by_guest.items()}, action)
    return runs.unreachable_guests


def stop_gateway_and_witness(deployment: Deployment) -> None:
    if deployment.gateway:
        _switch_off(deployment, deployment.gateway)
    if deployment.host.witness:
        deployment.host.witness.stop()


def _switch_off(deployment: Deployment, machine: Machine) -> None:
    connection.disconnect(deployment.files, deployment.host, machine)
    deployment.vm(machine).stop(graceful=True)
    progress.say(f"{machine.name} is {deployment.vm(machine).power()}.")


def _report_ended_runs(deployment: Deployment, guests: list[str]) -> None:
    collection = follow.collect(deployment, guests)
    for record in collection.collected:
        if record.outcome is Outcome.INTERRUPTED:
            resume = f"agentvm run --stack {deployment.files.name} --resume {record.id}"
            print(f"Run {record.id} on {record.guest} was interrupted. To go on: {resume}")
        else:
            print(f"Run {record.id} on {record.guest} has ended: {record.outcome}.")
    for guest, error in collection.silent.items():
        progress.say(printable(f"warning: {guest}'s runs are left for `agentvm runs` to collect: {error.cause}"))


def _raise_first_failure(outcomes: Mapping[str, Future[None]]) -> None:
    """Raise the first guest's error, after printing the errors of the other guests."""
    failures = [(name, error) for name, outcome in outcomes.items() if (error := outcome.exception())]
    for name, error in failures[1:]:
        if not isinstance(error, AgentvmError | OSError):
            raise error
        progress.say(printable(f"error: {name}: {error}"))
    if failures:
        raise failures[0][1]

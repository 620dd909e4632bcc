"""Switching machines on and off."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from agentvm import progress
from agentvm.errors import AgentvmError
from agentvm.guest import after_rollback, boot
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import connection
from agentvm.hosts import Power
from agentvm.operations import discard
from agentvm.operations.lock import exclusive
from agentvm.spec import Machine
from agentvm.text import printable
from agentvm.work.disk_contents import Disks
from agentvm.work.runs import active
from agentvm.work.runs.active import ConfirmInterruption


def start(deployment: Deployment, machines: Sequence[Machine], running: list[str] | None = None) -> None:
    with exclusive(deployment):
        for name in [machine.name for machine in machines if after_rollback.is_unfinished(deployment, machine)]:
            progress.say(f"warning: {name}'s last rollback did not finish; to be sure of its disk, roll back again")
        bring_up(deployment, machines, running)


def bring_up(deployment: Deployment, machines: Sequence[Machine], running: list[str] | None = None) -> None:
    """`start`, for a caller that holds the lock. It is also the second half of a rollback.

    A guest that fails holds up no other. Those that answer are added to `running`, even if this then raises.
    """

    def switch_on(machine: Machine, turn: Callable[[], object] | None = None) -> None:
        if deployment.vm(machine).power() is Power.STOPPED:
            progress.say(f"Starting {machine.name}.")
            connection.disconnect(deployment.files, deployment.host, machine)
            if after_rollback.is_unfinished(deployment, machine) and (config := deployment.vm(machine).config):
                config.refit()
        boot.confirm_and_start(deployment.files, deployment.host, machine, deployment.firewall(machine), turn=turn)

    def reach(machine: Machine) -> None:
        with ThreadPoolExecutor(1) as beside:
            if machine.warm:  # It may be there at once, and then the user's first login is most of what is left.
                beside.submit(deployment.ssh(machine, connection.DEV).open)
            deployment.ssh(machine, connection.ADMIN).wait()
        after_rollback.finish(deployment, machine)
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
        if not confirm_interruption:
            _for_each(machines, partial(switch_off, deployment))
        else:
            names = ", ".join(each.name for each in machines)
            silent = active.spare_runs(deployment, machines, f"stops {names}", confirm_interruption)
            _for_each(machines, lambda each: (switch_off if each.name in silent else _ask_and_stop)(deployment, each))
        if not any(deployment.vm(guest).power() is Power.RUNNING for guest in deployment.machines()):
            switch_off_rest(deployment)


def switch_off_rest(deployment: Deployment) -> None:
    """Stop what only running guests need."""
    if deployment.gateway:
        switch_off(deployment, deployment.gateway)
    if deployment.host.witness:
        deployment.host.witness.stop()


def switch_off(deployment: Deployment, machine: Machine) -> None:
    connection.disconnect(deployment.files, deployment.host, machine)
    deployment.vm(machine).stop(graceful=True)
    progress.say(f"{machine.name} is {deployment.vm(machine).power()}.")


def _ask_and_stop(deployment: Deployment, guest: Machine) -> None:
    """Record what it holds, so that it need not be started just to be asked before it is deleted."""
    keys = discard.guests(deployment).ask(guest).keys if deployment.vm(guest).power() is Power.RUNNING else None
    switch_off(deployment, guest)
    if keys is not None:
        Disks(deployment.files, deployment.host, guest).note_stopped(keys)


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

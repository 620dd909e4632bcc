"""The runs that are going on, whichever computer started them, and the machines that `up` would restart under them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from agentvm import progress
from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.errors import AgentvmError
from agentvm.guest import flows
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.spec import Machine, lasting_machines
from agentvm.work.runs.queue import Queue

# Is given each guest's runs that would be cut short, and what would do that. It raises to refuse.
ConfirmInterruption = Callable[[Mapping[str, Sequence[str]], str], None]

# Delivered over SSH, or another machine's.
_NO_RESTART = {"subnet", "router", "gateway"}


@dataclass
class Activity:
    runs: dict[str, list[str]] = field(default_factory=dict)  # By guest, where it has any.
    silent: dict[str, str] = field(default_factory=dict)  # Why a running guest could not be asked.


def of(deployment: Deployment, guests: Sequence[Machine]) -> Activity:
    activity = Activity()
    for guest in guests:
        try:
            if deployment.vm(guest).power() is not Power.RUNNING:
                continue
            if runs := Queue(deployment.connect(guest, ADMIN)).active():
                activity.runs[guest.name] = runs
        except AgentvmError as error:
            activity.silent[guest.name] = error.cause
    return activity


def restarts(deployment: Deployment, resources: Sequence[Resource]) -> list[Machine]:
    """Those that `up` would restart. A preview shows the `Start` step's change, and not what it will make of it."""
    host = deployment.host
    started = {each.name: each.inputs for each in steps_of_kind(resources, "Start")}

    def restarted(machine: Machine) -> bool:
        if not (before := started.get(machine.name)):
            return False
        was = Machine.model_validate(before["machine"])
        if host.vm(was).power() is not Power.RUNNING:
            return False
        if was.model_dump(exclude=_NO_RESTART) != machine.model_dump(exclude=_NO_RESTART):
            return True
        drifted = flows.drift(deployment.files, host, was, before["firewall"])
        forbidden = flows.need_restart(host, before["firewall"], drifted, deployment.firewall(machine))
        return forbidden or host.vm(machine).needs_restart()

    return list(filter(restarted, lasting_machines(deployment.stack)))


def spare_runs(deployment: Deployment, guests: Sequence[Machine], what: str, confirm: ConfirmInterruption) -> list[str]:
    """Return the guests that did not answer, which is no reason to refuse: a restart may be just what they need."""
    found = of(deployment, guests)
    for guest in found.silent:
        progress.say(f"warning: {guest} could not be asked whether it has a run going")
    if found.runs:
        confirm(found.runs, what)
    return list(found.silent)

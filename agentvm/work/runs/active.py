"""Finds the queued and running runs, whichever computer started them, and the machines that `up` would restart."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentvm.engine.resources import Resource, steps_of_kind
from agentvm.errors import AgentvmError
from agentvm.guest import firewall_changes
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.spec import Machine, lasting_machines
from agentvm.work.runs.queue import Queue

# Changing these Machine fields needs no restart: `subnet` and `router` are set over SSH, and `gateway` is another VM.
_FIELDS_WITHOUT_RESTART = {"subnet", "router", "gateway"}


@dataclass
class ActiveRuns:
    by_guest: dict[str, list[str]] = field(default_factory=dict)  # A guest with no active run is left out.
    unreachable_guests: list[str] = field(default_factory=list)


def find_runs(deployment: Deployment, guests: Sequence[Machine]) -> ActiveRuns:
    result = ActiveRuns()
    for guest in guests:
        try:
            if deployment.vm(guest).power() is not Power.RUNNING:
                continue
            if runs := Queue(deployment.connect(guest, ADMIN)).active():
                result.by_guest[guest.name] = runs
        except AgentvmError:
            result.unreachable_guests.append(guest.name)
    return result


def machines_to_restart(deployment: Deployment, resources: Sequence[Resource]) -> list[Machine]:
    """Return the machines that `up` would restart, which Pulumi's preview does not reveal."""
    host = deployment.host
    start_inputs = {each.name: each.inputs for each in steps_of_kind(resources, "Start")}

    def would_restart(machine: Machine) -> bool:
        if not (before := start_inputs.get(machine.name)):
            return False
        old = Machine.model_validate(before["machine"])
        if host.vm(old).power() is not Power.RUNNING:
            return False
        if old.model_dump(exclude=_FIELDS_WITHOUT_RESTART) != machine.model_dump(exclude=_FIELDS_WITHOUT_RESTART):
            return True
        recorded, declared = before["firewall"], deployment.firewall(machine)
        drifted = firewall_changes.drift(deployment.files, host.vm(old), recorded)
        return firewall_changes.need_restart(host, recorded, drifted, declared) or host.vm(machine).needs_restart()

    return list(filter(would_restart, lasting_machines(deployment.stack)))

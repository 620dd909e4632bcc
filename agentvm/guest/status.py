"""The machines as they are now."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from agentvm import policy
from agentvm.errors import AgentvmError
from agentvm.guest import applied, bake, boot, evidence
from agentvm.guest.applied import Applied
from agentvm.guest.configure import Settings
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.hosts import Power, Readback
from agentvm.hosts.vm import DisplacedError, Displacement
from agentvm.spec import Machine, lasting_machines


class MachineStatus(BaseModel):
    name: str
    id: int | None
    state: Power | Displacement
    address: IPv4Address
    cores: int
    memory: str
    disk: str
    egress: str | None
    firewall: Literal["ok", "differs", "unknown"] | None
    drift: list[str]
    pending: list[str]  # Edits of the stack file that wait for `up`. The fields above have what is in force.
    exceptions: list[str]
    outdated: bool | None  # Whether it is from another recipe than today's. None where that cannot be told.


class Status(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    stack: str
    host: str
    gateway: MachineStatus | None
    guests: list[MachineStatus]
    removed: list[str]  # Machines that have left the stack file, which `up` will delete.
    no_evidence: AgentvmError | None = Field(None, exclude=True)  # Why the rules are not known to be in force.


def status_of(deployment: Deployment, guests: Sequence[Machine]) -> Status:
    report = None
    with suppress(DisplacedError):  # The gateway's own row says so.
        report = gateway_report(deployment)
    made = applied.by_machine(deployment.files)
    declared = {machine.name for machine in lasting_machines(deployment.stack)}
    status = Status(
        stack=deployment.files.name,
        host=deployment.host.describe(),
        gateway=_machine(deployment, deployment.gateway, report, made) if deployment.gateway else None,
        guests=[_machine(deployment, guest, report, made) for guest in guests],
        removed=sorted(made.keys() - declared),
    )
    _add_evidence(deployment, status)
    return status


def gateway_report(deployment: Deployment) -> Report | None:
    """None unless a gateway runs."""
    running = deployment.gateway and deployment.vm(deployment.gateway).power() is Power.RUNNING
    return deployment.ask_gateway().report() if running else None


def exceptions(deployment: Deployment, guest: str, report: Report | None) -> list[str]:
    return policy.exceptions(deployment.stack, guest) + (report.exceptions(guest) if report else [])


def is_outdated(deployment: Deployment, machine: Machine) -> bool | None:
    """A VM with no record of its recipe is older than the records."""
    recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
    if not recipe or deployment.vm(machine).power() is Power.ABSENT:
        return None
    return deployment.vm(machine).image() != recipe.digest


def _found(deployment: Deployment, machine: Machine) -> tuple[Power | Displacement, list[str], Readback]:
    """Return its state, how its boundary differs from the declared one, and what the host has for it."""
    try:
        if (state := deployment.vm(machine).power()) is Power.ABSENT:
            return state, [], Readback("")
    except DisplacedError as error:
        return error.state, [error.cause], Readback("")
    found = deployment.vm(machine).read_firewall()
    return state, boot.faults_of(found, deployment.firewall(machine)), found


def _add_evidence(deployment: Deployment, status: Status) -> None:
    """Rules that read back right are not yet known to be in force. A stopped machine gets its evidence as it starts."""
    machines = [*filter(None, [status.gateway]), *status.guests]
    if not (running := [each for each in machines if each.state is Power.RUNNING and each.firewall == "ok"]):
        return
    try:
        evidence.require(deployment.files, deployment.host)
    except AgentvmError as error:
        status.no_evidence = error
        for machine in running:
            if isinstance(error, evidence.NoEvidenceError):
                machine.firewall, machine.drift = "differs", [error.cause, *machine.drift]
            else:
                machine.firewall = "unknown"


def _machine(
    deployment: Deployment, declared: Machine, report: Report | None, made: Mapping[str, Applied]
) -> MachineStatus:
    name, last = declared.name, made.get(declared.name)
    guest = deployment.stack.guests.get(name)
    # Under its new id or address the host would not find it.
    machine = last.machine if last and last.machine.identity != declared.identity else declared
    state, drift, found = _found(deployment, machine)
    exists = state in (Power.RUNNING, Power.STOPPED)
    last = last if exists else None
    if report and not guest:
        drift += report.faults(deployment.relays)
    pending = list(found.sizes) or applied.differences(found.size, declared.model_dump())
    if last:
        pending += applied.waiting(last, declared, Settings.of(deployment.stack, name) if guest else None)
    return MachineStatus(
        **machine.model_dump(include={"name", "id", "address", "cores", "memory", "disk"}) | dict(found.size),
        state=state,
        egress=_egress(name, guest.egress, last, report) if guest else None,
        firewall=("differs" if drift else "ok") if exists else None,
        drift=[*drift, *found.sizes],
        pending=pending,
        exceptions=_exceptions_now(deployment, name, last, report) if guest else [],
        outdated=is_outdated(deployment, machine) if exists else None,
    )


def _egress(guest: str, declared: str, last: Applied | None, report: Report | None) -> str:
    given = last.settings.egress if last and last.settings else declared
    if not (last and report and report.lists):
        return given
    # `allow` gives the gateway every guest's list, with no `up`.
    if report.allows_every_name(guest):
        return "internet"
    return declared if given == "internet" else given


def _exceptions_now(deployment: Deployment, guest: str, last: Applied | None, report: Report | None) -> list[str]:
    """With those that have left the stack file, and that the guest has until `up`."""
    found, stack = exceptions(deployment, guest, report), deployment.stack
    if last and last.settings:
        had = stack.guests[guest].model_copy(update={"mounts": last.machine.mounts or (), "sudo": last.settings.sudo})
        found += policy.exceptions(stack.model_copy(update={"guests": {guest: had}}), guest)
    return list(dict.fromkeys(found))

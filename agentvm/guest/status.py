"""The machines as they are now."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from agentvm import policy
from agentvm.errors import AgentvmError
from agentvm.guest import bake, boot, evidence
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.hosts import Power
from agentvm.hosts.displaced import DisplacedError, Displacement
from agentvm.spec import Machine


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
    exceptions: list[str]
    outdated: bool | None  # Whether it is from another recipe than today's. None where that cannot be told.


class Status(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    stack: str
    host: str
    gateway: MachineStatus | None
    guests: list[MachineStatus]
    no_evidence: AgentvmError | None = Field(None, exclude=True)  # Why the rules are not known to be in force.


def status_of(deployment: Deployment, guests: Sequence[Machine]) -> Status:
    report = None
    with suppress(DisplacedError):  # The gateway's own row says so.
        report = gateway_report(deployment)
    status = Status(
        stack=deployment.files.name,
        host=deployment.host.describe(),
        gateway=_machine(deployment, deployment.gateway, report) if deployment.gateway else None,
        guests=[_machine(deployment, guest, report) for guest in guests],
    )
    _add_evidence(deployment, status)
    return status


def gateway_report(deployment: Deployment) -> Report | None:
    """None unless a gateway runs."""
    running = deployment.gateway and deployment.host.power(deployment.gateway) is Power.RUNNING
    return deployment.ask_gateway().report() if running else None


def exceptions(deployment: Deployment, guest: str, report: Report | None) -> list[str]:
    return policy.exceptions(deployment.stack, guest) + (report.exceptions(guest) if report else [])


def is_outdated(deployment: Deployment, machine: Machine) -> bool | None:
    """A VM with no record of its recipe is older than the records."""
    recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
    if not recipe or deployment.host.power(machine) is Power.ABSENT:
        return None
    return deployment.host.image(machine) != recipe.digest


def _found(deployment: Deployment, machine: Machine) -> tuple[Power | Displacement, list[str], list[str]]:
    """Return its state, how its boundary differs from the declared one, and how its size does."""
    try:
        if (state := deployment.host.power(machine)) is Power.ABSENT:
            return state, [], []
    except DisplacedError as error:
        return error.state, [error.cause], []
    found = deployment.host.read_firewall(machine)
    return state, boot.faults_of(found, deployment.firewall(machine)), list(found.sizes)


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


def _machine(deployment: Deployment, machine: Machine, report: Report | None) -> MachineStatus:
    guest = deployment.stack.guests.get(machine.name)
    state, drift, sizes = _found(deployment, machine)
    exists = state in (Power.RUNNING, Power.STOPPED)
    if report and not guest:
        drift += report.faults(deployment.relays)
    return MachineStatus(
        **machine.model_dump(include={"name", "id", "address", "cores", "memory", "disk"}),
        state=state,
        egress=guest.egress if guest else None,
        firewall=("differs" if drift else "ok") if exists else None,
        drift=drift + sizes,
        exceptions=exceptions(deployment, machine.name, report) if guest else [],
        outdated=is_outdated(deployment, machine) if exists else None,
    )

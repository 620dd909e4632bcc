"""The drift check: no run starts behind a boundary that is not the declared one."""

import hashlib
from datetime import UTC, datetime

from agentvm.errors import FailedError
from agentvm.guest import boot, status, unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.spec import Machine
from agentvm.work.runs.record import Boundary


def require_boundary(deployment: Deployment, machine: Machine) -> Boundary:
    report = status.gateway_report(deployment)
    if drift := [*deployment.faults(machine), *(report.faults(deployment.relays) if report else [])]:
        raise FailedError(
            f"{machine.name}'s boundary is not the one that the stack declares: {boot.summary(drift)}",
            "run `agentvm up`",
        )
    unfiltered.require_evidence(deployment.files, deployment.host)
    return Boundary(
        image=deployment.vm(machine).image(),
        policy=policy_hash(deployment, machine),
        checked=datetime.now(UTC),
        drift=drift,
        exceptions=status.exceptions(deployment, machine.name, report),
    )


def policy_hash(deployment: Deployment, machine: Machine) -> str:
    """Of the firewalls between a guest and the world, and what the gateway relays for it."""
    parts = [deployment.firewall(machine)]
    if machine.gateway:
        own = deployment.relays.model_copy(update={"guests": {machine.name: deployment.relays.guests[machine.name]}})
        parts += [deployment.firewall(machine.gateway), own.model_dump_json()]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]

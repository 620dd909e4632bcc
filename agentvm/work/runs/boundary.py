"""Checks, before a run starts, that the guest's firewall and gateway match the stack file."""

import hashlib
from datetime import UTC, datetime

from agentvm.errors import FailedError
from agentvm.guest import boot, status, unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.policy.access import StackVersion
from agentvm.policy.outlets import outlets
from agentvm.spec import Machine, names
from agentvm.work.runs.record import Boundary


def require_boundary(deployment: Deployment, machine: Machine) -> Boundary:
    """Raise if the guest's firewall or gateway differs from the stack file. Else describe both for the run's record."""
    report = deployment.gateway_report()
    if drift := [*deployment.faults(machine), *(report.faults(deployment.relays) if report else [])]:
        raise FailedError(
            f"{machine.name}'s boundary is not the one that the stack declares: {boot.summary(drift)}",
            "run `agentvm up`",
        )
    unfiltered.require_evidence(deployment.files, deployment.host)
    return Boundary(
        image=deployment.vm(machine).image(),
        policy=_policy_hash(deployment, machine),
        checked=datetime.now(UTC),
        drift=drift,
        exceptions=status.exceptions(deployment, machine.name, report),
        outlets=_outlets(deployment, machine.name, is_loosened=bool(report and machine.name in report.loosened)),
    )


def _outlets(deployment: Deployment, guest: str, *, is_loosened: bool) -> list[str]:
    stack = deployment.stack
    if is_loosened:
        loosened = stack.guests[guest].model_copy(update={"egress": "internet"})
        stack = stack.model_copy(update={"guests": {guest: loosened}})
    return [outlet.to for outlet in outlets(StackVersion(stack, deployment.forges, names.presets()).facts(), guest)]


def _policy_hash(deployment: Deployment, machine: Machine) -> str:
    """Return a hash of the guest's firewall, the gateway's firewall, and what the gateway relays for this guest."""
    parts = [deployment.firewall(machine)]
    if machine.gateway:
        relays = deployment.relays.model_copy(update={"guests": {machine.name: deployment.relays.guests[machine.name]}})
        parts += [deployment.firewall(machine.gateway), relays.model_dump_json()]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]

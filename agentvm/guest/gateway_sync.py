"""Giving the running gateway today's lists, without Pulumi. The next `up` delivers the same again."""

from pathlib import Path

from agentvm import files
from agentvm.guest import payload
from agentvm.guest.configure import TIMEOUT, relay_payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.guest.status import gateway_report
from agentvm.project import StackFiles


def deliver(deployment: Deployment) -> None:
    """The gateway keeps its API key, which only Pulumi can decrypt."""
    ssh = deployment.connect(deployment.require_gateway(), ADMIN)
    log = deployment.files.new_log("configure-gateway")
    defer(deployment.files)  # In case this is interrupted.
    payload.deliver(ssh, relay_payload(deployment.relays), "configure.sh", log, timeout=TIMEOUT)
    settle(deployment.files)


def defer(stack: StackFiles) -> None:
    """Leave a delivery to `catch_up`, for a gateway that may be off."""
    files.write(_mark(stack), b"")


def catch_up(deployment: Deployment) -> None:
    if _mark(deployment.files).exists():
        deployment.prove()
        deliver(deployment)


def is_behind(deployment: Deployment) -> bool:
    """Whether a delivery was left unfinished, or the running gateway differs from the stack file."""
    if _mark(deployment.files).exists():
        return True
    report = gateway_report(deployment)
    return bool(report and report.faults(deployment.relays))


def settle(stack: StackFiles) -> None:
    _mark(stack).unlink(missing_ok=True)


def _mark(stack: StackFiles) -> Path:
    return stack.private("gateway-is-behind")

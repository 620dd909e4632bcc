"""Sends the current allow lists to the running gateway without Pulumi. Pulumi's next refresh adopts them."""

from pathlib import Path

from agentvm import files
from agentvm.errors import FailedError
from agentvm.guest import payload
from agentvm.guest.configure import TIMEOUT, relay_payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.project import StackFiles


def send_allow_lists(deployment: Deployment) -> None:
    """Send the allow lists to the gateway. It keeps the secrets that it has."""
    if not deployment.gateway_client().authority():
        raise outdated_gateway_error()
    ssh = deployment.connect(deployment.require_gateway(), ADMIN)
    log = deployment.files.new_log("configure-gateway")
    defer(deployment.files)  # If the delivery is interrupted, the next command repeats it.
    payload.deliver(ssh, relay_payload(deployment.relays), "configure.sh", log, timeout=TIMEOUT)
    mark_delivered(deployment.files)


def outdated_gateway_error() -> FailedError:
    return FailedError("the gateway is as an older agentvm left it, and cannot work with this one", "run `agentvm up`")


def defer(stack: StackFiles) -> None:
    """Record that the gateway's allow lists are out of date, so that `catch_up` sends them once the gateway runs."""
    files.write(_flag_file(stack), b"")


def catch_up(deployment: Deployment) -> None:
    """Send the allow lists to the gateway if an earlier delivery was deferred or interrupted."""
    if _flag_file(deployment.files).exists() and deployment.gateway_client().authority():
        deployment.prove()
        send_allow_lists(deployment)


def is_behind(deployment: Deployment) -> bool:
    """Return whether allow lists are waiting to be sent, or the running gateway differs from the stack file."""
    if _flag_file(deployment.files).exists():
        return True
    report = deployment.gateway_report()
    return bool(report and report.faults(deployment.relays))


def mark_delivered(stack: StackFiles) -> None:
    _flag_file(stack).unlink(missing_ok=True)


def _flag_file(stack: StackFiles) -> Path:
    return stack.private("gateway-is-behind")

"""What an operation does before it runs Pulumi."""

from agentvm import progress
from agentvm.engine.cli import Engine
from agentvm.engine.recovery import recover
from agentvm.engine.resources import Resource
from agentvm.errors import FailedError
from agentvm.guest.deployment import Deployment


def require_healthy_host(deployment: Deployment) -> None:
    findings = deployment.host.diagnose(deployment.stack)
    if problems := [finding for finding in findings if finding.result == "problem"]:
        more = f" (and {len(problems) - 1} more: see `agentvm doctor`)" if len(problems) > 1 else ""
        raise FailedError(f"{problems[0].name}: {problems[0].detail}{more}", str(problems[0].fix))


def recover_state(deployment: Deployment) -> tuple[Engine, list[Resource]]:
    """Clean up after any Pulumi run that was interrupted. Return the engine and the resources in its state."""
    if deployment.host.plugin:
        deployment.host.plugin.prepare()
    engine = deployment.engine()
    resources = recover(engine)
    for leftover in deployment.host.installation.clear_leftovers(deployment.stack, resources):
        progress.say(f"Removed what an interrupted run left: {leftover}.")
    return engine, resources

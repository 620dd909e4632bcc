"""`up` and `down`, and what any command does before it runs Pulumi."""

from agentvm import progress
from agentvm.engine.cli import Engine
from agentvm.engine.recovery import recover
from agentvm.engine.resources import Resource, guests_at_risk, guests_with_vms
from agentvm.errors import FailedError
from agentvm.guest import after_rollback
from agentvm.guest.deployment import Deployment
from agentvm.operations import setup
from agentvm.operations.discard import part_with, review_deletion
from agentvm.operations.lock import exclusive
from agentvm.work.runs import active
from agentvm.work.runs.active import ConfirmInterruption


def up(deployment: Deployment, *, force: bool = False, confirm_interruption: ConfirmInterruption | None = None) -> None:
    setup.prepare(deployment.host)
    with exclusive(deployment):
        if not (deployment.files.used or deployment.files.joined):
            deployment.engine().select()  # After `down --all` there is no Pulumi stack to read a stored token from.
        require_health(deployment)
        progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
        engine, resources = recovered(deployment)
        changes = engine.preview() if guests_at_risk(resources, resources) else []
        going = [change.resource for change in changes if change.operation in ("delete", "replace")]
        doomed = guests_with_vms(going)
        variables = review_deletion(deployment, guests_at_risk(going, resources), resources, force=force)
        if confirm_interruption and (restarted := active.restarts(deployment, resources)):
            # Every guest's connections go through the gateway.
            cut = [each for each in deployment.machines() if each in restarted or each.gateway in restarted]
            what = f"restarts {', '.join(machine.name for machine in restarted)}"
            active.spare_runs(deployment, [each for each in cut if each.name not in doomed], what, confirm_interruption)
        engine.show("up", "--yes", "--skip-preview", variables=variables)
        part_with(deployment, doomed)
        for machine in deployment.machines():
            after_rollback.finish(deployment, machine)


def down(deployment: Deployment, *, force: bool = False) -> None:
    with exclusive(deployment):
        engine, resources = recovered(deployment)
        variables = review_deletion(deployment, guests_at_risk(resources, resources), resources, force=force)
        if resources:
            engine.show("destroy", "--yes", "--skip-preview", variables=variables)
        else:
            progress.say(f"{deployment.files.name} has nothing to delete.")
        part_with(deployment, guests_with_vms(resources))


def require_health(deployment: Deployment) -> None:
    findings = deployment.host.diagnose(deployment.stack)
    if problems := [finding for finding in findings if finding.result == "problem"]:
        more = f" (and {len(problems) - 1} more: see `agentvm doctor`)" if problems[1:] else ""
        raise FailedError(f"{problems[0].name}: {problems[0].detail}{more}", str(problems[0].fix))


def recovered(deployment: Deployment) -> tuple[Engine, list[Resource]]:
    if deployment.host.plugin:
        deployment.host.plugin.prepare()
    engine = deployment.engine()
    resources = recover(engine)
    for leftover in deployment.host.installation.clear_leftovers(deployment.stack, resources):
        progress.say(f"Removed what an interrupted run left: {leftover}.")
    return engine, resources

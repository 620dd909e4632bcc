"""`up` and `down`, and what any command does before it runs Pulumi."""

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.guest import restoring
from agentvm.guest.deployment import Deployment
from agentvm.project.engine import Engine
from agentvm.project.recovery import Resource, recover
from agentvm.workstation import activity, setup
from agentvm.workstation.activity import ConfirmInterruption
from agentvm.workstation.locking import exclusive
from agentvm.workstation.losing import guests_among, part_with, review_deletion


def up(deployment: Deployment, *, force: bool = False, confirm_interruption: ConfirmInterruption | None = None) -> None:
    setup.prepare(deployment.host)
    with exclusive(deployment):
        if not (deployment.files.used or deployment.files.joined):
            deployment.engine().select()  # After `down --all` there is no Pulumi stack to read a stored token from.
        require_health(deployment)
        progress.say(f"Converging {deployment.files.name} on {deployment.host.describe()}.")
        engine, resources = recovered(deployment)
        steps = engine.preview() if guests_among(resources) else []
        doomed = guests_among([step for step in steps if step["op"] in ("delete", "replace")])
        variables = review_deletion(deployment, doomed, resources, force=force)
        if confirm_interruption and (restarted := activity.restarts(deployment, resources)):
            # Every guest's connections go through the gateway.
            cut = [each for each in deployment.machines() if each in restarted or each.gateway in restarted]
            what = f"restarts {', '.join(machine.name for machine in restarted)}"
            activity.spare_runs(
                deployment, [each for each in cut if each.name not in doomed], what, confirm_interruption
            )
        engine.show("up", "--yes", "--skip-preview", variables=variables)
        part_with(deployment, doomed)
        for machine in deployment.machines():
            restoring.finish(deployment, machine)


def down(deployment: Deployment, *, force: bool = False) -> None:
    with exclusive(deployment):
        engine, resources = recovered(deployment)
        variables = review_deletion(deployment, guests := guests_among(resources), resources, force=force)
        if resources:
            engine.show("destroy", "--yes", "--skip-preview", variables=variables)
        else:
            progress.say(f"{deployment.files.name} has nothing to delete.")
        part_with(deployment, guests)


def require_health(deployment: Deployment) -> None:
    findings = deployment.host.diagnose(deployment.stack)
    if problems := [finding for finding in findings if finding.result == "problem"]:
        more = f" (and {len(problems) - 1} more: see `agentvm doctor`)" if problems[1:] else ""
        raise FailedError(f"{problems[0].name}: {problems[0].detail}{more}", str(problems[0].fix))


def recovered(deployment: Deployment) -> tuple[Engine, list[Resource]]:
    deployment.host.prepare_engine()
    engine = deployment.engine()
    resources = recover(engine)
    for leftover in deployment.host.clear_leftovers(deployment.stack, resources):
        progress.say(f"Removed what an interrupted run left: {leftover}.")
    return engine, resources

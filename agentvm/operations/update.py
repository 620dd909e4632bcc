"""The `update` operation, which bakes (builds) a newer template image and rebuilds the gateway. No guest is touched."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from agentvm import files, progress
from agentvm.finding import Finding
from agentvm.guest import bake
from agentvm.guest.deployment import Deployment
from agentvm.guest.status import is_outdated
from agentvm.hosts import Power
from agentvm.operations import lock, power, preflight, rebuild, setup
from agentvm.project import StackFiles, releases
from agentvm.project.edit import Edit
from agentvm.project.releases import Release
from agentvm.spec import Recipe
from agentvm.text import printable
from agentvm.work.runs import active, follow
from agentvm.work.runs.record import Records

_REBAKE_AFTER_DAYS = 7  # `update` rebuilds a template this old to get security patches, even with no newer release.
_WARN_AFTER_DAYS = 30


@dataclass(frozen=True)
class UpdatePlan:
    stack: StackFiles
    releases: list[Release]
    patch_time: datetime | None  # If set, forces a template build, to install the distribution's patches.
    template_age_days: int | None

    def edits(self) -> list[Edit]:
        return releases.edits(self.stack, self.releases, self.patch_time)

    def diff(self) -> str:
        return "".join(edit.diff(self.stack.project.root) for edit in self.edits())

    def summary(self) -> str:
        lines = [f"{each.what}: {each.old or 'not pinned'} -> {each.new}" for each in self.releases]
        lines = lines or ["No newer version is published."]
        age = self.template_age_days
        baked = "" if age is None else f"The template was baked {_format_days_ago(age)}. "
        if self.patch_time:
            lines.append(f"{baked}A new bake brings the distribution's patches.")
        elif baked and not self.releases:
            lines.append(f"{baked}To bake it again with today's patches, add --patches.")
        return "\n".join(lines)


def plan_update(deployment: Deployment, *, patches: bool, agents: Collection[str]) -> UpdatePlan:
    """Look up the newer releases, of these agents among others, and decide whether the template is due for patches."""
    template = deployment.stack.template
    uses_stock_image = template.image != deployment.host.images.buildable_base
    newer = releases.newer(deployment.files.project, template, image=uses_stock_image, agents=agents)
    recipe = _baked_recipe(deployment)
    age = _age_in_days(deployment, recipe) if recipe else None
    # A newer release already causes a template build, and every build installs the latest patches.
    due = bool(recipe) and not newer and (age is None or age >= _REBAKE_AFTER_DAYS)
    patch_time = datetime.now(UTC).replace(microsecond=0) if patches or due else None
    return UpdatePlan(deployment.files, newer, patch_time, age)


def apply(deployment: Deployment, plan: UpdatePlan, *, despite_runs: bool, verbose: bool = False) -> None:
    """Save the new version pins, rebuild the template and the gateway, and list the guests still on an old template."""
    if not _edit_and_bake(deployment, plan, verbose=verbose):
        print("The stack is not up here. `agentvm up` bakes its template.")
        return
    deployment = Deployment(deployment.files, deployment.files.load())  # The edits may have changed the stack file.
    renew_gateway(deployment, despite_runs=despite_runs, verbose=verbose)
    for name in [machine.name for machine in deployment.machines() if is_outdated(deployment, machine)]:
        command = f"agentvm rebuild --stack {deployment.files.name} {name}"
        print(f"{name} keeps its disk, and its older software, until: {command}")


def _edit_and_bake(deployment: Deployment, plan: UpdatePlan, *, verbose: bool) -> bool:
    """Save the new versions, and build the template if the stack is up. Return whether a template now exists."""
    if not (plan.releases or plan.patch_time) and _baked_recipe(deployment):
        return True
    with lock.exclusive(deployment):
        is_up = False
        if deployment.files.used:
            setup.prepare(deployment.host)
            engine, resources = preflight.recover_state(deployment)
            if is_up := any(resource.is_part_of_template for resource in resources):
                preflight.require_healthy_host(deployment)
        edits = plan.edits()
        print(printable(plan.diff()), end="", flush=True)
        try:
            for edit in edits:
                edit.apply()
            if is_up:
                rebuild.renew_template(engine, resources, verbose=verbose)
        except BaseException:
            _undo_unless_baked(deployment, edits)
            raise
    return is_up


def renew_gateway(deployment: Deployment, *, despite_runs: bool = False, verbose: bool = False) -> None:
    """Rebuild an outdated gateway. If that would disturb a run, leave the rebuild for the next `up` or `update`."""
    if not (gateway := deployment.gateway) or not is_outdated(deployment, gateway):
        _postponed_rebuild_marker(deployment).unlink(missing_ok=True)
        return
    files.write(_postponed_rebuild_marker(deployment), b"")
    # `run` takes the same lock, so this computer cannot queue a run during the rebuild.
    with lock.exclusive(deployment):
        reasons = _reasons_to_postpone(deployment)
        if reasons and not despite_runs:
            progress.say(f"The gateway is left as it is for now: {'; '.join(reasons)}.")
            progress.say("The next `agentvm update` or `agentvm up` rebuilds it.")
            return
        was_off = deployment.vm(gateway).power() is Power.STOPPED
        rebuild.rebuild_gateway(deployment, gateway, verbose=verbose)
        _postponed_rebuild_marker(deployment).unlink(missing_ok=True)
        if was_off:
            power.stop_gateway_and_witness(deployment)
    progress.say("The gateway is rebuilt from the new template.")


def is_gateway_due(deployment: Deployment) -> bool:
    """Return whether `update` postponed a rebuild of the gateway."""
    return _postponed_rebuild_marker(deployment).exists()


def diagnose(deployment: Deployment) -> list[Finding]:
    """Report the template's age, or nothing if it has not been built yet."""
    if not (recipe := _baked_recipe(deployment)):
        return []
    if (age := _age_in_days(deployment, recipe)) is None:
        return [Finding("template", "warning", "there is no record of when it was baked", "run `agentvm update`")]
    if age > _WARN_AFTER_DAYS:
        detail = f"baked {age} days ago, so a new guest lacks the patches since"
        return [Finding("template", "warning", detail, "run `agentvm update`")]
    return [Finding("template", "ok", f"baked {_format_days_ago(age)}")]


def _format_days_ago(days: int) -> str:
    return {0: "less than a day ago", 1: "a day ago"}.get(days, f"{days} days ago")


def _baked_recipe(deployment: Deployment) -> Recipe | None:
    """Return the stack's recipe (its template's build settings), or None if no image has been built from it."""
    recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
    return recipe if recipe and deployment.files.used and deployment.host.images.find(recipe) else None


def _age_in_days(deployment: Deployment, recipe: Recipe) -> int | None:
    baked = deployment.host.images.baked_at(recipe)
    return max((datetime.now(UTC) - baked).days, 0) if baked else None


def _undo_unless_baked(deployment: Deployment, edits: Sequence[Edit]) -> None:
    """After a failure, undo the version edits, unless the new template was built: the old one may then be gone."""
    is_baked = False
    try:
        is_baked = bool(_baked_recipe(Deployment(deployment.files, deployment.files.load())))
    finally:
        if edits and not is_baked:
            for edit in edits:
                edit.undo()
            progress.say("The project's files are back as they were, and so is the template.")


def _reasons_to_postpone(deployment: Deployment) -> list[str]:
    # Fetch finished runs now: their records include entries from the gateway's log, which a rebuild deletes.
    follow.collect(deployment, notify=False)
    runs = active.find_runs(deployment, deployment.machines())
    going = {run for ids in runs.by_guest.values() for run in ids}
    return [
        *(f"{guest} has {len(ids)} run{'s' if len(ids) > 1 else ''} going" for guest, ids in runs.by_guest.items()),
        *(f"{guest} could not be asked about its runs" for guest in runs.unreachable_guests),
        *(f"run {run.id} has not been collected" for run in Records(deployment.files).open() if run.id not in going),
    ]


def _postponed_rebuild_marker(deployment: Deployment) -> Path:
    return deployment.files.private("gateway-due")

"""A newer template, and a gateway made from it. No guest is touched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from agentvm import files, progress
from agentvm.finding import Finding
from agentvm.guest import bake
from agentvm.guest.deployment import Deployment
from agentvm.guest.status import is_outdated
from agentvm.hosts import Power
from agentvm.operations import lock, power, rebuild, setup, up
from agentvm.project import releases
from agentvm.project.edit import Edit
from agentvm.project.releases import Release
from agentvm.spec import Recipe
from agentvm.work.runs import active, follow
from agentvm.work.runs.record import Records

PATCH_DAYS = 7  # From this age `update` bakes again, even if no version is newer.
OLD_DAYS = 30


@dataclass(frozen=True)
class Plan:
    releases: list[Release]
    patched: datetime | None  # None where the distribution's patches are not asked for.
    age: int | None  # Of today's template, in days.

    def edits(self, deployment: Deployment) -> list[Edit]:
        return releases.edits(deployment.files, self.releases, self.patched)


def plan(deployment: Deployment, *, patches: bool, claude: bool) -> Plan:
    template = deployment.stack.template
    has_stock = not deployment.host.images.builds_base(template)
    newer = releases.newer(deployment.files.project, template, image=has_stock, claude=claude)
    recipe = _baked_recipe(deployment)
    age = _age(deployment, recipe) if recipe else None
    # A newer version makes a new recipe by itself, and every bake installs the patches of its day.
    due = bool(recipe) and not newer and (age is None or age >= PATCH_DAYS)
    return Plan(newer, datetime.now(UTC).replace(microsecond=0) if patches or due else None, age)


def apply(deployment: Deployment, plan: Plan, show: Callable[[Sequence[Edit]], None]) -> bool:
    """Returns whether the stack has a template now. One that is not up gets its files changed, and no more."""
    if not (plan.releases or plan.patched) and _baked_recipe(deployment):
        return True
    with lock.exclusive(deployment):
        is_up = False
        if deployment.files.used:
            setup.prepare(deployment.host)
            engine, resources = up.recovered(deployment)
            if is_up := any(resource.is_part_of_template for resource in resources):
                up.require_health(deployment)
        show(edits := plan.edits(deployment))
        try:
            for edit in edits:
                edit.apply()
            if is_up:
                rebuild.renew_template(engine)
        except BaseException:
            _take_back(deployment, edits)
            raise
    return is_up


def renew_gateway(deployment: Deployment, *, force: bool = False) -> None:
    """Now if no run would notice. Otherwise a mark is left, for `up`."""
    if not (gateway := deployment.gateway) or not is_outdated(deployment, gateway):
        _mark(deployment).unlink(missing_ok=True)
        return
    files.write(_mark(deployment), b"")
    # A run is queued under this lock, so none from this computer can start meanwhile.
    with lock.exclusive(deployment):
        obstacles = _obstacles(deployment)
        if obstacles and not force:
            progress.say(f"The gateway is left as it is for now: {'; '.join(obstacles)}.")
            progress.say("The next `agentvm update` or `agentvm up` rebuilds it.")
            return
        was_off = deployment.vm(gateway).power() is Power.STOPPED
        rebuild.rebuild_gateway(deployment, gateway)
        _mark(deployment).unlink(missing_ok=True)
        if was_off:
            power.switch_off_rest(deployment)
    progress.say("The gateway is rebuilt from the new template.")


def is_gateway_due(deployment: Deployment) -> bool:
    return _mark(deployment).exists()


def diagnose(deployment: Deployment) -> list[Finding]:
    """Nothing before the first bake."""
    if not (recipe := _baked_recipe(deployment)):
        return []
    if (age := _age(deployment, recipe)) is None:
        return [Finding("template", "warning", "there is no record of when it was baked", "run `agentvm update`")]
    if age > OLD_DAYS:
        detail = f"baked {age} days ago, so a new guest lacks the patches since"
        return [Finding("template", "warning", detail, "run `agentvm update`")]
    return [Finding("template", "ok", f"baked {days_ago(age)}")]


def days_ago(days: int) -> str:
    return f"{days} days ago" if days > 1 else "a day ago" if days else "less than a day ago"


def _baked_recipe(deployment: Deployment) -> Recipe | None:
    recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
    return recipe if recipe and deployment.files.used and deployment.host.images.find(recipe) else None


def _age(deployment: Deployment, recipe: Recipe) -> int | None:
    baked = deployment.host.images.baked_at(recipe)
    return max((datetime.now(UTC) - baked).days, 0) if baked else None


def _take_back(deployment: Deployment, edits: Sequence[Edit]) -> None:
    """Unless the bake itself went well: the old template may be gone by then, and the new versions are the way on."""
    is_baked = False
    try:
        is_baked = bool(_baked_recipe(Deployment(deployment.files, deployment.files.load())))
    finally:
        if edits and not is_baked:
            for edit in edits:
                edit.undo()
            progress.say("The project's files are back as they were, and so is the template.")


def _obstacles(deployment: Deployment) -> list[str]:
    # A run's record takes its hosts from the gateway's log, which goes with the gateway.
    follow.collect(deployment, notify=False)
    found = active.of(deployment, deployment.machines())
    going = {run for runs in found.runs.values() for run in runs}
    return [
        *(f"{guest} has {len(runs)} run{'s' if runs[1:] else ''} going" for guest, runs in found.runs.items()),
        *(f"{guest} could not be asked about its runs" for guest in found.silent),
        *(f"run {run.id} has not been collected" for run in Records(deployment.files).open() if run.id not in going),
    ]


def _mark(deployment: Deployment) -> Path:
    return deployment.files.private("gateway-due")

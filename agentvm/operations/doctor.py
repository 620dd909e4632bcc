"""The `doctor` operation, which gathers the findings about this computer, the project and its host."""

from pathlib import Path

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.guardrails import doctor
from agentvm.guest.deployment import Deployment
from agentvm.operations import projects, rebind, setup, update
from agentvm.project import Project, forges


def diagnose(stack_name: str | None) -> list[Finding]:
    """Return every finding. Outside a project, only this computer is checked."""
    try:
        project = Project.find()
    except InputError as error:
        if stack_name:
            raise
        findings = [Finding("project", "warning", f"{error.cause}, so no host was checked", error.fix)]
    else:
        stack = project.stack(stack_name)
        findings = _diagnose_stack(Deployment(stack, stack.load()))
    return [*findings, *projects.diagnose(), *doctor.diagnose()]


def _diagnose_stack(deployment: Deployment) -> list[Finding]:
    findings = [*setup.diagnose(deployment.host), *deployment.host.diagnose(deployment.stack)]
    if not any(finding.result == "problem" for finding in findings):  # These checks need a host that works.
        findings += [*update.diagnose(deployment), *rebind.diagnose(deployment)]
    no_list = Finding("forges", "ok", "no list yet; `agentvm up` fetches GitHub's if a guest needs it")
    return findings + ([_diagnose_forge_list(path) for path in forges.lists(deployment.files.project)] or [no_list])


def _diagnose_forge_list(path: Path) -> Finding:
    try:
        detail = f"{path.name} has {len(forges.read_list(path))} ranges"
    except InputError as error:
        return Finding("forges", "problem", error.cause, error.fix)
    age = forges.age(path)
    if age is None or age <= forges.STALE_DAYS:
        return Finding("forges", "ok", detail)
    arguments = "" if path.stem == forges.GITHUB else f" {path.stem} --from FILE"
    return Finding(
        "forges",
        "warning",
        f"{path.name} is stale: in {age} days the forge may have taken addresses or given some up",
        f"run `agentvm forges refresh{arguments}`, then `agentvm up`",
    )

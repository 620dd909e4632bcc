"""Whether the project's forge lists can be read, and are recent."""

from pathlib import Path

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.project import Project, forges


def diagnose(project: Project) -> list[Finding]:
    none_yet = Finding("forges", "ok", "no list yet; `agentvm up` fetches GitHub's if a guest needs it")
    return [_finding(path) for path in forges.lists(project)] or [none_yet]


def _finding(path: Path) -> Finding:
    try:
        detail = f"{path.name} has {len(forges.read_list(path))} ranges"
    except InputError as error:
        return Finding("forges", "problem", error.cause, error.fix)
    age = forges.age(path)
    if age is None or age <= forges.STALE_DAYS:
        return Finding("forges", "ok", detail)
    which = "" if path.stem == forges.GITHUB else f" {path.stem} --from FILE"
    return Finding(
        "forges",
        "warning",
        f"{path.name} is stale: in {age} days the forge may have taken addresses or given some up",
        f"run `agentvm forges refresh{which}`, then `agentvm up`",
    )

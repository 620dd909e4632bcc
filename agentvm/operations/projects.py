"""Listing the projects that this computer knows, including those whose directories are gone."""

from dataclasses import dataclass

from agentvm import pidfile
from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.project import StackFiles, registry


@dataclass(frozen=True)
class ProjectSummary:
    id: str
    directory: str
    missing: bool  # True if the directory was deleted, or was moved and agentvm has not run in it since.
    approved: bool
    state: str | None
    stacks: list[str]  # Only stacks that have machines are listed.
    running: list[str]  # The VMs running on this computer, each as STACK/MACHINE.


def list_projects() -> list[ProjectSummary]:
    return [_summarize(entry) for entry in registry.entries() if entry.has_state or not entry.is_orphan]


def diagnose() -> list[Finding]:
    """Warn of each project whose directory is gone but which still has machines."""
    try:
        orphans = [each for each in list_projects() if each.missing and each.stacks]
    except InputError as error:
        return [Finding("projects", "warning", error.cause, error.fix)]
    return [
        Finding(
            "projects",
            "warning",
            f"{each.directory} has moved or gone, and still has machines in {', '.join(each.stacks)}",
            f"run any command where it is now, or `agentvm adopt {each.id}` in a clone of it",
        )
        for each in orphans
    ]


def describe_host(stack: StackFiles) -> str:
    """Return the stack's Proxmox URL or "this computer". If the stack file cannot be loaded, return the reason."""
    try:
        return str(getattr(stack.load().host, "endpoint", "this computer"))
    except InputError as error:
        return error.cause


def _summarize(entry: registry.ProjectEntry) -> ProjectSummary:
    pid_files = sorted(filter(pidfile.read, entry.state.glob("stacks/*/vms/*/qemu.pid")))
    return ProjectSummary(
        id=entry.id,
        directory=entry.root,
        missing=entry.is_orphan,
        approved=entry.approved,
        state=str(entry.state) if entry.has_state else None,
        stacks=entry.stacks_with_machines(),
        running=[f"{pid_file.parents[2].name}/{pid_file.parent.name}" for pid_file in pid_files],
    )

"""This computer's projects, and what is left of those whose directories have gone."""

from dataclasses import dataclass

from agentvm import pidfile
from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.project import registry


@dataclass(frozen=True)
class Listed:
    id: str
    directory: str
    missing: bool  # Whether it was deleted, or has moved and not been used since.
    approved: bool
    state: str | None
    stacks: list[str]  # Those that have machines.
    running: list[str]  # On the local host, as STACK/MACHINE.


def listed() -> list[Listed]:
    return [_listed(entry) for entry in registry.entries() if entry.has_state or not entry.is_orphan]


def diagnose() -> list[Finding]:
    try:
        orphans = [each for each in listed() if each.missing and each.stacks]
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


def _listed(entry: registry.Entry) -> Listed:
    records = sorted(filter(pidfile.read, entry.state.glob("stacks/*/vms/*/qemu.pid")))
    return Listed(
        id=entry.id,
        directory=entry.root,
        missing=entry.is_orphan,
        approved=entry.approved,
        state=str(entry.state) if entry.has_state else None,
        stacks=entry.stacks_with_machines(),
        running=[f"{record.parents[2].name}/{record.parent.name}" for record in records],
    )

"""update, trust."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, open_deployment, print_json
from agentvm.errors import InputError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.operations.update import Plan
    from agentvm.project.edit import Edit

app = typer.Typer()


@app.command()
def update(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    patches: Annotated[
        bool, typer.Option("--patches", help="Bake with today's patches, even if nothing is newer.")
    ] = False,
    claude: Annotated[bool, typer.Option(help="Take up a newer Claude Code.")] = True,
    force: Annotated[bool, typer.Option("--force", help="Rebuild the gateway even while a run is active.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Bake a patched template with a newer image, Claude Code and Node. No guest is touched."""
    from agentvm.guest.status import is_outdated
    from agentvm.operations import update as updating

    if as_json and not dry_run:
        raise InputError("--json: a bake shows Pulumi's own display", "add --dry-run")
    deployment = open_deployment(stack)
    plan, root = updating.plan(deployment, patches=patches, claude=claude), deployment.files.project.root

    def diff(edits: Sequence["Edit"]) -> str:
        return "".join(edit.diff(root) for edit in edits)

    def show(edits: Sequence["Edit"]) -> None:
        print(printable(diff(edits)), end="", flush=True)

    if as_json:
        newer = [{"what": each.what, "old": each.old, "new": each.new} for each in plan.releases]
        print_json({"newer": newer, "patches": bool(plan.patched), "diff": diff(plan.edits(deployment))})
        return
    print(printable("\n".join(_news(plan))), flush=True)
    if dry_run:
        show(plan.edits(deployment))
    elif not updating.apply(deployment, plan, show):
        print("The stack is not up here. `agentvm up` bakes its template.")
    else:
        deployment = open_deployment(stack)  # The stack's file may have changed.
        updating.renew_gateway(deployment, force=force)
        for name in [machine.name for machine in deployment.machines() if is_outdated(deployment, machine)]:
            rebuild = f"agentvm rebuild --stack {deployment.files.name} {name}"
            print(f"{name} keeps its disk, and its older software, until: {rebuild}")


@app.command()
def trust(
    fingerprint: Annotated[
        str | None, typer.Argument(metavar="[FINGERPRINT]", help="Accept the node's certificate if it has this one.")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pin this CA: a copy of /etc/pve/pve-root-ca.pem.")
    ] = None,
    stack: StackOption = None,
) -> None:
    """Accept a Proxmox cluster's changed CA, after showing it. No token is sent until you have."""
    from agentvm.cli import second_contact
    from agentvm.project import Project

    second_contact.run(Project.find().stack(stack), fingerprint, ca_file)


def _news(plan: "Plan") -> list[str]:
    from agentvm.operations.update import days_ago

    lines = [f"{each.what}: {each.old or 'not pinned'} -> {each.new}" for each in plan.releases]
    lines = lines or ["No newer version is published."]
    baked = "" if plan.age is None else f"The template was baked {days_ago(plan.age)}. "
    if plan.patched:
        lines.append(f"{baked}A new bake brings the distribution's patches.")
    elif baked and not plan.releases:
        lines.append(f"{baked}To bake it again with today's patches, add --patches.")
    return lines

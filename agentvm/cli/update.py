from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption, VerboseOption, open_deployment
from agentvm.cli.output import print_json
from agentvm.errors import InputError
from agentvm.text import printable


def command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    patches: Annotated[
        bool, typer.Option("--patches", help="Bake with today's patches, even if nothing is newer.")
    ] = False,
    agents: Annotated[bool, typer.Option(help="Take up newer agents.")] = True,
    claude: Annotated[bool, typer.Option(help="Take up a newer Claude Code.")] = True,
    force: Annotated[bool, typer.Option("--force", help="Rebuild the gateway even while a run is active.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Bake a patched template with a newer image, agents and tools. No guest is touched."""
    from agentvm.operations import update

    if as_json and not dry_run:
        raise InputError("--json: a bake shows its progress as text", "add --dry-run")
    deployment = open_deployment(stack)
    movable = [name for name in deployment.stack.template.agents if agents and (claude or name != "claude")]
    plan = update.plan_update(deployment, patches=patches, agents=movable)
    if as_json:
        newer = [{"what": each.what, "old": each.old, "new": each.new} for each in plan.releases]
        print_json({"newer": newer, "patches": bool(plan.patch_time), "diff": plan.diff()})
        return
    print(printable(plan.summary()), flush=True)
    if dry_run:
        print(printable(plan.diff()), end="")
    else:
        update.apply(deployment, plan, despite_runs=force, verbose=verbose)

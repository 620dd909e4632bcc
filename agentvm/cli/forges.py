from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption
from agentvm.cli.output import print_result
from agentvm.errors import InputError

group = typer.Typer(help="The addresses that guests may reach by SSH.", no_args_is_help=True)


@group.command()
def refresh(
    forge: Annotated[str | None, typer.Argument(metavar="[FORGE]", help="Default: github.")] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Your own list: an address or a range a line.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write firewall/forges/FORGE.txt, from GitHub's published ranges or from your own list."""
    from agentvm.project import Project, forges

    project = Project.find()
    if forge and source:
        change = forges.refresh_from(project, forge, source)
    elif source:
        raise InputError("--from needs the forge's name", f"run `agentvm forges refresh NAME --from {source}`")
    elif forge in (None, forges.GITHUB):
        change = forges.refresh_github(project)
    else:
        raise InputError(f"agentvm knows no published list for {forge!r}", "pass your own list with --from FILE")

    file = change.path.relative_to(project.root)
    ranges = {key: list(map(str, getattr(change, key))) for key in ("ranges", "added", "removed")}
    lines = [*(f"- {network}" for network in change.removed), *(f"+ {network}" for network in change.added)]
    outcome = "Review the diff, then run `agentvm up`." if lines else "Only its date is new."
    text = "\n".join([*lines, f"Wrote {file}. {outcome}"])
    print_result(as_json, {"forge": file.stem, "file": str(file), **ranges}, text)

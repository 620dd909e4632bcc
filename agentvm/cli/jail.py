"""jail."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption, own_variables, print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import escaped

if TYPE_CHECKING:
    from agentvm.guardrails.jail.check import Check

app = typer.Typer()

_MOST_NAMED = 10


@app.command(context_settings={"allow_interspersed_args": False})
def jail(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For `claude`.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Prove from inside that the jail holds.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass one of your variables.")] = None,
    read: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="Let it read this too.")] = None,
    allow_abstract_sockets: Annotated[
        bool, typer.Option("--allow-abstract-sockets", help="Start though this kernel leaves X11 or D-Bus in reach.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run Claude Code under bubblewrap, with only this directory writable."""
    if sys.platform != "linux":
        raise FailedError("the jail needs Linux", "use `agentvm harden`, or a guest")
    if check and arguments:
        raise InputError("--check runs no `claude`, so it takes no arguments for it", "leave them out")
    if as_json and not check:
        raise InputError("--json goes with --check", "put Claude Code's own options after `--`")

    from agentvm.guardrails.jail import launch, plan, programs
    from agentvm.guardrails.jail.check import prove

    directory, variables = Path.cwd(), own_variables(env or [])
    readable = [path.absolute() for path in read or []]
    if check:
        with plan.prepared(directory, variables, readable, with_claude=False) as prepared:
            checks = prove(prepared, variables)
        _report(checks, as_json)
        return

    with plan.prepared(directory, variables, readable, with_claude=True) as prepared:
        _mind_abstract_sockets(allow_abstract_sockets)
        try:
            status = launch.run(prepared, [programs.find_claude(), *(arguments or [])])
        finally:  # Above all when the jail had to be ended.
            _point_out(prepared.new_paths())
    raise typer.Exit(status)


def _point_out(new: list[Path]) -> None:
    if new:
        names = ", ".join(escaped(bytes(path)) for path in new[:_MOST_NAMED])
        names += f" and {len(new) - _MOST_NAMED} more" if new[_MOST_NAMED:] else ""
        print(f"warning: look at these new paths before you run git or claude here: {names}", file=sys.stderr)


def _mind_abstract_sockets(allowed: bool) -> None:
    from agentvm.guardrails.jail import kernel

    if allowed or kernel.closes_abstract_sockets():
        return
    cause = "this kernel cannot close abstract sockets to the jail"
    if listening := kernel.desktop_sockets():
        raise FailedError(
            f"{cause}, and {escaped(listening[0].encode())} is a way out of it",
            "use Linux 6.12 or later with Landlock, or accept that with --allow-abstract-sockets",
        )
    print(f"warning: {cause}; none is X11's or D-Bus's now", file=sys.stderr)


def _report(checks: list["Check"], as_json: bool) -> None:
    from agentvm.cli.tables import print_table

    if as_json:
        print_json({"checks": [dataclasses.asdict(check) for check in checks]})
    else:
        print_table(("", "", ""), [(check.result, check.name, check.detail) for check in checks])
    if failed := [check for check in checks if check.result == "fail"]:
        raise FailedError(f"{len(failed)} of {len(checks)} checks failed", "use a guest until they pass")

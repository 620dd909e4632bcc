"""harden, guard."""

import dataclasses
import sys
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import printable

app = typer.Typer()


@app.command()
def harden(
    undo: Annotated[bool, typer.Option("--undo", help="Take out what it added, and nothing else.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    managed: Annotated[bool, typer.Option("--print-managed", help="Print it as a managed settings file.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add the guardrails and the sandbox to your own Claude Code settings."""
    from agentvm.guardrails import doctor, profile
    from agentvm.guardrails import harden as hardening

    if managed:
        if undo:
            raise InputError("--print-managed changes nothing, so there is nothing to --undo", "leave one out")
        print_json(profile.settings())
        return

    plan = hardening.plan_undoing() if undo else hardening.plan_hardening()
    differs = plan.after != plan.before
    asks = differs and not (yes or dry_run) and sys.stdin.isatty()
    if asks or not as_json:
        shown = printable(plan.diff) if differs else f"Nothing to change in {plan.path}."
        print(shown, file=sys.stderr if as_json else sys.stdout)
    if asks and not typer.confirm("Make this change?", err=True):
        raise FailedError("nothing was changed", "run it again to be asked again")
    backup = None if dry_run else hardening.apply(plan)
    findings = [] if undo or dry_run else [found for found in doctor.diagnose() if found.result != "ok"]
    if as_json:
        outcome = {"path": str(plan.path), "changed": differs and not dry_run, "backup": backup and str(backup)}
        print_json(outcome | {"diff": plan.diff, "findings": [dataclasses.asdict(found) for found in findings]})
        return
    if differs and not dry_run:
        print(f"Changed {plan.path}, for sessions that start from now." + f" The backup is {backup}." * bool(backup))
    for found in findings:
        print(printable(f"warning: {found.detail}\nfix: {found.fix}"), file=sys.stderr)


@app.command()
def guard(
    allow_sudo: Annotated[bool, typer.Option("--allow-sudo", help="Check what sudo runs, and allow sudo.")] = False,
    timeout: Annotated[int | None, typer.Option(metavar="SECONDS", help="Deny after so long. Default: 10.")] = None,
) -> None:
    """Claude Code's PreToolUse hook: exit 2 denies the call that is on standard input."""
    from agentvm.guard import hook

    raise typer.Exit(hook.main(["--timeout", str(timeout or hook.TIMEOUT), *["--allow-sudo"] * allow_sudo]))

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from agentvm.cli.options import JsonOption
from agentvm.cli.output import print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import printable


def command(
    undo: Annotated[bool, typer.Option("--undo", help="Take out what it added, and nothing else.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    managed: Annotated[bool, typer.Option("--print-managed", help="Print it as a managed settings file.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add the guardrails and the sandbox to your own Claude Code settings."""
    from agentvm.guardrails import doctor, harden, profile

    if managed and undo:
        raise InputError("--print-managed changes nothing, so there is nothing to --undo", "pass only one of the two")
    if managed:
        print_json(profile.settings())
        return

    plan = harden.plan_undo() if undo else harden.plan_hardening()
    differs = plan.after != plan.before
    must_confirm = differs and not (yes or dry_run) and sys.stdin.isatty()
    if must_confirm or not as_json:
        preview = printable(plan.diff) if differs else f"Nothing to change in {plan.path}."
        print(preview, file=sys.stderr if as_json else sys.stdout)
    if must_confirm and not typer.confirm("Make this change?", err=True):
        raise FailedError("nothing was changed", "to make the change, run the command again and answer yes")
    backup = None if dry_run else harden.apply(plan)
    findings = [] if undo or dry_run else [finding for finding in doctor.diagnose() if finding.result != "ok"]
    if as_json:
        outcome = {"path": str(plan.path), "changed": differs and not dry_run, "backup": backup and str(backup)}
        print_json(outcome | {"diff": plan.diff, "findings": list(map(asdict, findings))})
        return
    if differs and not dry_run:
        backup_note = f" The backup is {backup}." if backup else ""
        print(f"Changed {plan.path}, for sessions that start from now.{backup_note}")
    for finding in findings:
        print(printable(f"warning: {finding.detail}\nfix: {finding.fix}"), file=sys.stderr)

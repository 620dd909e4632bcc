import os
import shlex
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption
from agentvm.cli.output import print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.guardrails.managed.install import Plan

_KEEP_HELP = "Let your own `hooks`, `statusLine`, `fileSuggestion`, `mcp:NAME` or `plugin:NAME` run."
_ALLOW_HELP = "Let every repository set this key, such as `env.DATABASE_URL`."


def command(
    undo: Annotated[bool, typer.Option("--undo", help="Take out what it added, and nothing else.")] = False,
    keep: Annotated[list[str] | None, typer.Option("--keep", metavar="NAME", help=_KEEP_HELP)] = None,
    allow: Annotated[list[str] | None, typer.Option("--allow", metavar="KEY", help=_ALLOW_HELP)] = None,
    user: Annotated[bool, typer.Option("--user", help="Use no sudo. A repository can then switch it off.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    managed: Annotated[bool, typer.Option("--print-managed", help="Print it as a managed settings file.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Give your own Claude Code guardrails and a sandbox that a repository cannot switch off."""
    from agentvm.guardrails import doctor, harden
    from agentvm.guardrails.managed import install, program

    _check_options({"--undo": undo, "--user": user, "--print-managed": managed}, {"--keep": keep, "--allow": allow})
    if managed:
        print_json(install.wanted_settings(program.uninstalled_command(), install.ManagedRecord()))
        return

    # The managed settings take the place of any that an earlier run added to the user's.
    own = harden.plan_hardening() if user else harden.plan_undo()
    if user:
        system = install.Plan()
    else:
        system = install.plan_undo() if undo else install.plan_hardening(keep or (), allow or ())
    path = own.path if user or (undo and not system.steps) else install.settings_path()
    diff, differs = f"{system.diff}\n{own.diff}".strip(), bool(system.steps) or own.after != own.before

    must_confirm = differs and not (yes or dry_run) and sys.stdin.isatty()
    if must_confirm or not as_json:
        preview = printable(diff) if differs else f"Nothing to change in {path}."
        print(preview, file=sys.stderr if as_json else sys.stdout, flush=True)
    _explain(system)
    if must_confirm and not typer.confirm("Make this change?", err=True):
        raise FailedError("nothing was changed", "to make the change, run the command again and answer yes")
    backups = [] if dry_run else [*install.apply(system), *filter(None, [harden.apply(own)])]

    # Under --user, the settings of the repository that we are in decide whether it has worked.
    found = [] if undo or dry_run else doctor.diagnose(in_this_directory=user)
    findings = [finding for finding in found if finding.result != "ok"]
    if as_json:
        outcome = {
            "path": str(path),
            "changed": differs and not dry_run,
            "backup": str(backups[-1]) if backups else None,
        }
        print_json(outcome | {"diff": diff, "stopped": system.stopped, "findings": list(map(asdict, findings))})
    else:
        if differs and not dry_run:
            backup_notes = "".join(f" The backup is {backup}." for backup in backups)
            print(f"Changed {path}, for sessions that start from now.{backup_notes}", flush=True)
        for finding in findings:
            print(printable(f"{finding.result}: {finding.detail}\nfix: {finding.fix}"), file=sys.stderr)
    if any(finding.result == "problem" for finding in findings):
        raise FailedError("the guardrails are written, but do not hold", "fix each problem, then run `agentvm doctor`")


def _check_options(modes: dict[str, bool], choices: dict[str, list[str] | None]) -> None:
    given = [name for name, value in modes.items() if value]
    if len(clashing := given + [name for name, value in choices.items() if value][:1]) > 1:
        raise InputError(f"{clashing[0]} cannot be combined with {clashing[1]}", "pass only one of the two")
    if os.geteuid() == 0 and "SUDO_USER" in os.environ and "--undo" not in given:
        cause = "under sudo, `harden` would use root's Claude Code settings and PATH in place of yours"
        raise InputError(cause, "run it without sudo; it calls sudo itself for the files that need it")


def _explain(plan: "Plan") -> None:
    from agentvm.guardrails.managed import install, program

    if plan.stopped:
        options = shlex.join(f"--keep={name}" for name in plan.stopped)
        notice = (
            "Claude Code cannot tell your own hooks and MCP servers from a repository's, so yours do not run either."
        )
        print(printable(f"{notice}\nTo keep them: agentvm harden {options}"), file=sys.stderr)
    if plan.steps and install.needs_sudo():
        notice = (
            f"This needs sudo, to write to {program.managed_directory()}. It applies to every user of this computer."
        )
        print(notice, file=sys.stderr)

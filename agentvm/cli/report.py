"""status, doctor, verify."""

import dataclasses
import itertools
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment, print_json
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.finding import Finding

app = typer.Typer()

_WAITS = "waits for `up`"


@app.command()
def status(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show each guest as it is, whether its firewall is the declared one, and what waits for `up`."""
    from agentvm.cli.tables import print_table
    from agentvm.guard import outdated
    from agentvm.guest.status import status_of

    if outdated.is_outdated():
        progress.say(f"warning: {outdated.NOTICE}")
    deployment = open_deployment(stack)
    status = status_of(deployment, deployment.machines(guest))
    machines = [*filter(None, [status.gateway]), *status.guests]
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        columns = ("name", "state", "address", "cores", "memory", "disk", "egress", "firewall")
        rows = [[getattr(machine, column) or "" for column in columns] for machine in machines]
        print_table(columns, rows, f"Stack {status.stack}, on {status.host}")
        notes = [(m.name, "exception", note) for m in machines for note in m.exceptions]
        notes += [(m.name, "outdated", _renewal(m.name, m is status.gateway)) for m in machines if m.outdated]
        notes += [(m.name, _WAITS, note) for m in machines for note in m.pending]
        notes += [(name, _WAITS, "it has left the stack, so `up` deletes it") for name in status.removed]
        notes += [(m.name, "differs", note) for m in machines for note in m.drift[:20] if note not in m.pending]
        print_table(("", "", ""), notes)
    for moved in [machine for machine in machines if machine.state in ("migrated", "untagged")]:
        # This raises, with the fix: `up` is not it.
        deployment.vm(
            deployment.require_gateway() if moved is status.gateway else deployment.machine(moved.name)
        ).power()
    if status.no_evidence:
        raise status.no_evidence
    if any(machine.drift for machine in machines):
        what = "firewall" if any(machine.firewall == "differs" for machine in machines) else "size"
        raise FailedError(f"a {what} is not the one that the stack declares", "run `agentvm up`")


@app.command()
def doctor(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Check the workstation and the host. Changes nothing."""
    from agentvm.finding import Finding
    from agentvm.guardrails import doctor as guardrail_findings
    from agentvm.operations import doctor as forge_lists
    from agentvm.operations import projects, rebind, setup, update
    from agentvm.project import Project

    try:
        Project.find()
    except InputError as error:
        if stack:
            raise
        findings = [Finding("project", "warning", f"{error.cause}, so no host was checked", error.fix)]
    else:
        deployment = open_deployment(stack)
        findings = [*setup.diagnose(deployment.host), *deployment.host.diagnose(deployment.stack)]
        if not any(finding.result == "problem" for finding in findings):  # The host may be unable to say.
            findings += [*update.diagnose(deployment), *rebind.diagnose(deployment)]
        findings += forge_lists.diagnose(deployment.files.project)
    findings += [*projects.diagnose(), *guardrail_findings.diagnose()]
    if as_json:
        print_json({"findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        _print_findings(findings)
    if any(finding.result == "problem" for finding in findings):
        raise typer.Exit(FailedError.exit_status)


@app.command()
def verify(
    guest: GuestsArgument = None,
    stack: StackOption = None,
    full: Annotated[bool, typer.Option("--full", help="Add the slow checks.")] = False,
    online: Annotated[bool, typer.Option("--online", help="Add the checks that contact the internet.")] = False,
    promise: Annotated[list[int] | None, typer.Option(metavar="N", help="Check only this promise.")] = None,
    only: Annotated[str, typer.Option(metavar="WORDS", help="Run only the checks with this in their name.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Run the testinfra suite against running guests."""
    from agentvm.checks import PROMISES, runner
    from agentvm.cli.tables import print_table
    from agentvm.guest import status

    deployment = open_deployment(stack)
    if not (machines := deployment.machines(guest)):
        raise InputError("the stack has no guests", "add one under `agentvm:guests`")
    if set(promise or ()) - PROMISES.keys():
        raise InputError("--promise: no check holds that promise", f"use {', '.join(map(str, PROMISES))}")

    extras = [name for name, wanted in (("full", full), ("online", online)) if wanted]
    print("Verifying ", end="", file=sys.stderr, flush=True)
    try:
        selection = runner.Selection(guest, extras, promise or (), only)
        found = runner.verify(deployment, selection, lambda _: print(".", end="", file=sys.stderr, flush=True))
    finally:
        print(file=sys.stderr)

    checks = found.checks
    exceptions = [(m.name, note) for m in machines for note in status.exceptions(deployment, m.name, found.gateway)]
    if as_json:
        noted = [{"guest": name, "exception": note} for name, note in exceptions]
        listed = dataclasses.asdict(found)
        print_json({"checks": listed["checks"], "left_out": listed["left_out"], "exceptions": noted})
    else:
        ordered = sorted(checks, key=lambda check: check.promise or sys.maxsize)
        for number, group in itertools.groupby(ordered, lambda check: check.promise):
            title = f"Promise {number}: {PROMISES[number]}" if number else "The guest"
            print_table(("",) * 6, [("", c.result, c.evidence or "", c.guest, c.name, c.detail) for c in group], title)
        if found.left_out:
            print_table(("",) * 4, [("", each.guest, each.name, each.reason) for each in found.left_out], "Left out")
        if exceptions:
            print_table(("",) * 3, [("", *exception) for exception in exceptions], "Exceptions")

    if failed := [check for check in checks if check.result == "fail"]:
        raise FailedError(
            f"{len(failed)} of {len(checks)} checks failed",
            "`agentvm up` repairs the firewall, and brings a guest up to date",
        )
    if unknown := [check for check in checks if check.result == "unknown"]:
        raise UnreachableError(f"{len(unknown)} of {len(checks)} checks could not tell", "see `agentvm status`")


def _print_findings(findings: list["Finding"]) -> None:
    """A fix of several lines is commands to paste. The table would break them, so they follow it."""
    from agentvm.cli.tables import print_table

    rows, scripts = [], []
    for finding in findings:
        fix = finding.fix
        if fix and "\n" in fix:
            scripts.append(f"\nFor `{finding.name}`, {fix}")
            fix = "see below"
        rows.append((finding.result, finding.name, finding.detail + (f"\nfix: {fix}" if fix else "")))
    print_table(("", "", ""), rows)
    for script in scripts:
        print(printable(script))


def _renewal(name: str, is_gateway: bool) -> str:
    if is_gateway:
        return "from an older template; `agentvm update` rebuilds it once no run is active"
    return f"from an older template; it keeps its disk until `agentvm rebuild {name}`"

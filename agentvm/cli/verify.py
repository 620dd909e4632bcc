import itertools
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError, UnreachableError


def command(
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
    from agentvm.operations.verify import verify

    extras = [name for name, wanted in (("full", full), ("online", online)) if wanted]
    result, exceptions = verify(open_deployment(stack), runner.Selection(guest, extras, promise or (), only))
    checks, left_out = result.checks, result.left_out
    if as_json:
        report = {"checks": list(map(asdict, checks)), "left_out": list(map(asdict, left_out))}
        print_json(report | {"exceptions": [{"guest": name, "exception": note} for name, note in exceptions]})
    else:
        by_promise = sorted(checks, key=lambda each: each.promise or sys.maxsize)
        for number, group in itertools.groupby(by_promise, lambda each: each.promise):
            title = f"Promise {number}: {PROMISES[number]}" if number else "The guest"
            print_table(("",) * 6, [("", c.result, c.evidence or "", c.guest, c.name, c.detail) for c in group], title)
        if left_out:
            print_table(("",) * 4, [("", each.guest, each.name, each.reason) for each in left_out], "Left out")
        if exceptions:
            print_table(("",) * 3, [("", *exception) for exception in exceptions], "Exceptions")

    if failed := [each for each in checks if each.result == "fail"]:
        raise FailedError(
            f"{len(failed)} of {len(checks)} checks failed",
            "`agentvm up` repairs the firewall, and brings a guest up to date",
        )
    if unknown := [each for each in checks if each.result == "unknown"]:
        raise UnreachableError(
            f"{len(unknown)} of {len(checks)} checks could not tell whether they pass",
            "run `agentvm status`, to see whether the guests and the gateway are running",
        )

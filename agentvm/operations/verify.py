"""The `verify` operation, which tests in running guests that agentvm keeps its promises (docs/promises.md)."""

import sys

from agentvm.checks import PROMISES, runner
from agentvm.errors import InputError
from agentvm.guest import status
from agentvm.guest.deployment import Deployment


def verify(deployment: Deployment, selection: runner.Selection) -> tuple[runner.Verification, list[tuple[str, str]]]:
    """Run the selected checks. Return the results, and (guest, text) for each setting that loosens isolation."""
    if not (machines := deployment.machines(selection.guest)):
        raise InputError("the stack has no guests", "add one under `agentvm:guests`")
    if set(selection.promises) - PROMISES.keys():
        raise InputError("--promise: no check holds that promise", f"use {', '.join(map(str, PROMISES))}")
    print("Verifying ", end="", file=sys.stderr, flush=True)
    try:
        result = runner.verify(deployment, selection, lambda _: print(".", end="", file=sys.stderr, flush=True))
    finally:
        print(file=sys.stderr)
    return result, [(m.name, text) for m in machines for text in status.exceptions(deployment, m.name, result.gateway)]

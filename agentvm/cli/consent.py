"""The ordinary questions. Without a terminal the answer is no. None of them can discard unfetched work."""

import sys
from collections.abc import Mapping, Sequence

import typer

from agentvm import progress
from agentvm.errors import FailedError


def confirm_removal(what: str, yes: bool) -> None:
    _ask(f"removes {what}", "copy what you want from there, and add --yes", granted=yes)


def confirm_interruption(runs: Mapping[str, Sequence[str]], what: str) -> None:
    for guest, ids in runs.items():
        for run in ids:
            progress.say(f"  {guest}: run {run} has not ended")
    _ask(f"{what}, and so interrupts those runs", "let them end, or add --yes", granted=False)


def confirm_deletion(snapshots: Sequence[str], delete_newer: bool) -> None:
    progress.say("This storage can go back only to its newest snapshot.")
    loss = f"deletes the newer snapshot{'s' if snapshots[1:] else ''} {', '.join(snapshots)}"
    _ask(loss, "choose a newer snapshot, or add --delete-newer", granted=delete_newer)


def _ask(loss: str, fix: str, *, granted: bool) -> None:
    if granted:
        progress.say(f"This {loss}.")
    elif not (sys.stdin.isatty() and typer.confirm(f"This {loss}. Go on?", err=True)):
        raise FailedError(f"nothing was changed, as this {loss}", fix)

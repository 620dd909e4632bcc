"""Asking before anything is lost. Without a terminal the answer is no."""

import sys
from collections.abc import Mapping, Sequence

import typer

from agentvm import progress
from agentvm.errors import FailedError
from agentvm.text import printable

_WORK_SHOWN = 20


def confirm_loss(losses: Mapping[str, Sequence[str]], force: bool, loss: str | None = None) -> None:
    """`loss` finishes "This ...", where the guests are not simply deleted."""
    _list(losses)
    loss = loss or f"deletes {', '.join(losses)} and all that is on {'it' if len(losses) == 1 else 'them'}"
    _ask(loss, "fetch the work with `agentvm pull`, or add --force", granted=force or not any(losses.values()))


def confirm_leaving(losses: Mapping[str, Sequence[str]], force: bool, stack: str) -> None:
    _list(losses)
    fix = "fetch the work with `agentvm pull`, copy what you want from .agentvm, and add --force"
    _ask(f"removes all that agentvm made for {stack}", fix, granted=force or not any(losses.values()))


def confirm_interruption(runs: Mapping[str, Sequence[str]], what: str) -> None:
    _list({guest: [f"run {run} has not ended" for run in ids] for guest, ids in runs.items()})
    _ask(f"{what}, and so interrupts those runs", "let them end, or add --force", granted=False)


def confirm_deletion(snapshots: Sequence[str], delete_newer: bool) -> None:
    progress.say("This storage can go back only to its newest snapshot.")
    loss = f"deletes the newer snapshot{'s' if snapshots[1:] else ''} {', '.join(snapshots)}"
    _ask(loss, "choose a newer snapshot, or add --delete-newer", granted=delete_newer)


def _list(losses: Mapping[str, Sequence[str]]) -> None:
    for guest, work in losses.items():
        for line in work[:_WORK_SHOWN] or ["no unfetched work"]:
            progress.say(printable(f"  {guest}: {line}"))
        if more := len(work[_WORK_SHOWN:]):
            progress.say(f"  {guest}: and {more} more")


def _ask(loss: str, fix: str, *, granted: bool) -> None:
    if granted:
        progress.say(f"This {loss}.")
    elif not (sys.stdin.isatty() and typer.confirm(f"This {loss}. Go on?", err=True)):
        raise FailedError(f"nothing was changed, as this {loss}", fix)

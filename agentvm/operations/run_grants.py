"""Opening names to the guest of a running run, until that run ends. The stack file is not changed."""

import time
from collections.abc import Sequence

from agentvm.errors import FailedError, InputError
from agentvm.guest import grants
from agentvm.guest.deployment import Deployment
from agentvm.operations import lock
from agentvm.spec import grantable
from agentvm.spec.values import BadValueError
from agentvm.work.runs import follow
from agentvm.work.runs.record import Record, Records


def find_run(deployment: Deployment, typed: str, guest: str | None) -> Record:
    run = Records(deployment.files).find(typed)
    if guest not in (None, run.guest):
        raise InputError(f"run {run.id} is in {run.guest}", "leave out --guest")
    return run


def allow(deployment: Deployment, run: Record, requested: Sequence[str]) -> tuple[list[str], int]:
    """Grant the entries that the run's guest lacks. Return those, and the most seconds for which it has them."""
    records, wanted = Records(deployment.files), _read_entries(deployment, run, requested)
    entries = [entry for entry in wanted if grants.needs_grant(deployment.stack, run.guest, [entry])]
    seconds = _seconds_left(deployment, run)
    if not entries:
        return [], seconds
    lock.require_filtered(deployment, deployment.machine(run.guest))
    # The record comes first, since it is what makes the run's collection revoke the grant.
    with records.editing(run.id) as record:
        _refuse_ended(record)
        record.granted = list(dict.fromkeys([*record.granted, *entries]))
    with records.lock(run.guest):  # A collection cannot now come between the check and the grant.
        _refuse_ended(records.load(run.id))
        grants.grant(deployment, run.guest, run.grant_label, entries, seconds)
    return entries, seconds


def take_back(deployment: Deployment, run: Record, requested: Sequence[str]) -> list[str]:
    """Take these entries, or all, from the run's grant, and return the rest. The record keeps listing them."""
    entries = _read_entries(deployment, run, requested)
    gateway, label = deployment.gateway_client(), run.grant_label
    with Records(deployment.files).lock(run.guest):
        held = [
            entry for each in gateway.report().grants_of(run.guest) if each.label == label for entry in each.entries
        ]
        # An entry that the record has may be left from a removal that failed before its connections were cut.
        if unknown := [entry for entry in entries if entry not in (*held, *run.granted)]:
            raise InputError(f"run {run.id} was not granted {unknown[0]}", f"it has: {', '.join(held) or 'nothing'}")
        if kept := [entry for entry in held if entries and entry not in entries]:
            gateway.narrow(run.guest, label, kept)
        else:
            grants.revoke(deployment, run.guest, label)
    return kept


def _read_entries(deployment: Deployment, run: Record, requested: Sequence[str]) -> tuple[str, ...]:
    try:
        return grantable.entries_for(deployment.stack, deployment.machine(run.guest).name, requested)
    except BadValueError as error:
        raise InputError(error.cause, error.fix) from None


def _seconds_left(deployment: Deployment, run: Record) -> int:
    """Return how long the run may still take. Raise unless it is running."""
    _refuse_ended(run)
    asked = follow.collect(deployment, [run.guest])
    _refuse_ended(Records(deployment.files).load(run.id))
    if run.id not in asked.states and run.guest in asked.silent:
        raise asked.silent[run.guest]
    if asked.states.get(run.id) != "running":
        raise FailedError(f"run {run.id} is not running", "try again once `agentvm runs` shows that it has started")
    # The start is the guest's word, so it may only shorten the grant. No run started before it was submitted.
    elapsed = max(0, time.time() - asked.started.get(run.id, run.submitted).timestamp())
    if (seconds := int(run.limits.seconds - elapsed)) <= 0:
        raise FailedError(f"run {run.id}'s time is up", _resume_fix(run))
    return seconds


def _refuse_ended(run: Record) -> None:
    if run.outcome:
        raise FailedError(f"run {run.id} has ended", _resume_fix(run))


def _resume_fix(run: Record) -> str:
    return f"allow the name with `agentvm allow --guest {run.guest} NAME`, then use `agentvm run --resume {run.id}`"

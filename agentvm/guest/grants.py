"""Opens names to one guest for a time, under a label. The gateway holds each grant, and ends it by itself."""

import re
from collections.abc import Sequence

from agentvm.errors import InputError
from agentvm.guest import clock
from agentvm.guest.deployment import Deployment
from agentvm.hosts import is_known_off
from agentvm.spec import Stack, grantable
from agentvm.spec.values import BadValueError, quote
from agentvm.spec.work import MAX_RUN_SECONDS


def needs_grant(stack: Stack, guest: str, entries: Sequence[str]) -> bool:
    """Return whether the guest's own policy refuses any of these allow entries. Raise if no grant could open them."""
    try:
        return bool(grantable.missing(stack, guest, entries))
    except BadValueError as error:
        raise InputError(error.cause, error.fix) from None


def grant(deployment: Deployment, guest: str, label: str, entries: Sequence[str], seconds: int) -> None:
    """Let the guest reach these allow entries for `seconds`. A label that it has already keeps its other names."""
    _require_label(label)
    if not 0 < seconds <= MAX_RUN_SECONDS:
        raise InputError(f"a grant cannot last {seconds} seconds", f"give it from 1 to {MAX_RUN_SECONDS}")
    needs_grant(deployment.stack, guest, entries)  # Called only for its errors.
    gateway = deployment.gateway_client()
    clock.correct(deployment)  # A later correction would otherwise shorten the grant.
    gateway.grant(guest, label, grantable.entries_for(deployment.stack, guest, entries), seconds)


def revoke(deployment: Deployment, guest: str, label: str) -> None:
    """End the grant, if there is one, and cut the connections that only it allowed. Raise unless they are gone."""
    _require_label(label)
    if not is_known_off(deployment.vm(deployment.require_gateway())):  # The gateway keeps grants only in its memory.
        deployment.gateway_client().revoke(guest, label)


def _require_label(label: str) -> None:
    if not re.fullmatch("[a-z0-9][a-z0-9-]{0,63}", label):
        raise InputError(f"{quote(label)} cannot label a grant", "use lower-case letters, digits and hyphens")

"""Which allow entries a guest lacks, and whether the gateway can open them to it for a time."""

from collections.abc import Iterable

from agentvm.spec import names
from agentvm.spec.stack import Guest, Stack
from agentvm.spec.values import BadValueError, quote


def entries_for(guest: Guest, entries: Iterable[str]) -> tuple[str, ...]:
    """Return the entries normalized, with `default` replaced by the presets that it stands for in this guest."""
    return names.without_default(map(names.normalise_allow_entry, entries), api_key=guest.api_key)


def missing(stack: Stack, name: str, entries: Iterable[str]) -> list[str]:
    """Return the entries that the guest's own policy does not wholly allow. Raise if they cannot be granted to it."""
    if not (guest := stack.guests.get(name)):
        raise BadValueError(f"there is no guest {quote(name)}", f"name one of: {', '.join(stack.guests)}")
    wanted = entries_for(guest, entries)
    if not wanted or guest.egress == "internet":
        return []
    if not stack.network.isolated:
        raise BadValueError(
            f"{wanted[0]} cannot be opened to {name}, as `{stack.network.topology}` has no gateway",
            "write `topology: isolated`, or use another guest",
        )
    if guest.egress == "none":
        raise BadValueError(
            f"{wanted[0]} cannot be opened to {name}, which has `egress: none`",
            "write `allow: []` instead, or use another guest",
        )
    return [
        entry
        for entry in wanted
        if not all(names.entries_allowing(guest.allow, each) for each in names.expand([entry]))
    ]

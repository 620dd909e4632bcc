"""Which allow entries a guest lacks, and whether the gateway can open them to it for a time."""

from collections.abc import Iterable

from agentvm.spec import names
from agentvm.spec.stack import Stack
from agentvm.spec.values import BadValueError, quote


def entries_for(stack: Stack, guest: str, entries: Iterable[str]) -> tuple[str, ...]:
    """Return the entries normalized, with `default` replaced by the presets that it stands for in this guest."""
    return names.without_default(map(names.normalise_allow_entry, entries), stack.default_allow(guest))


def missing(stack: Stack, name: str, entries: Iterable[str]) -> list[str]:
    """Return the entries that the guest's own policy does not wholly allow. Raise if they cannot be granted to it."""
    if not (guest := stack.guests.get(name)):
        raise BadValueError(f"there is no guest {quote(name)}", f"name one of: {', '.join(stack.guests)}")
    wanted = entries_for(stack, name, entries)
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


def during_setup(stack: Stack, name: str) -> dict[str, tuple[str, ...]]:
    """Return the `setup_allow` of each repository that may be sent to the guest, if the guest has a list to add to."""
    guest = stack.guests.get(name)
    if not guest or guest.egress != "allowlist":
        return {}
    return {
        repository: entries_for(stack, name, repo.setup_allow)
        for repository, repo in stack.repos.items()
        if repo.setup_allow and repo.guest in (None, name)
    }


def setup_additions(stack: Stack, name: str) -> dict[str, list[str]]:
    """Return, by repository, the entries that are open to the guest only during that repository's set-up."""
    added = {repository: missing(stack, name, entries) for repository, entries in during_setup(stack, name).items()}
    return {repository: entries for repository, entries in added.items() if entries}

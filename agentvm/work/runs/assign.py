"""Which guest gets which job. Guests cannot reach each other, so a queue is dealt out when it is made."""

from collections import Counter
from collections.abc import Mapping, Sequence

from agentvm.errors import InputError
from agentvm.spec import Stack


def deal(stack: Stack, wanted: Sequence[tuple[str | None, str | None]], busy: Mapping[str, int]) -> list[str]:
    """`wanted` has each job's own choice of guest, and its repository's. `busy` counts the runs that guests have."""
    chosen = [_choice(stack, asked, declared) for asked, declared in wanted]
    load = Counter(busy) + Counter(filter(None, chosen))
    dealt = []
    for guest in chosen:
        if not guest:
            guest = min(_free_guests(stack), key=lambda name: load[name])
            load[guest] += 1
        dealt.append(guest)
    return dealt


def _choice(stack: Stack, asked: str | None, declared: str | None) -> str | None:
    if asked and asked not in stack.guests:
        raise InputError(f"there is no guest {asked[:40]!r}", f"name one of: {', '.join(stack.guests)}")
    if asked and declared and asked != declared:
        raise InputError(f"the stack gives that repository to {declared}, not {asked}", "leave the guest out")
    return asked or declared


def _free_guests(stack: Stack) -> list[str]:
    """A guest that a repository belongs to may hold that repository's keys, so no other is sent there by chance."""
    if len(stack.guests) == 1:
        return list(stack.guests)
    owned = {repo.guest for repo in stack.repos.values()}
    free = [
        name for name, guest in stack.guests.items() if name not in owned and (guest.egress != "none" or guest.api_key)
    ]
    if not free:
        raise InputError("no guest is free for any repository", "name a guest, or add one to the stack")
    return free

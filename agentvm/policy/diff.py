"""Describing what each guest can reach under one version of a stack but not under another.

The running agentvm generates both sides, so a change to its own code or templates does not show.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from agentvm.policy.access import Access, Facts, access_of, during_setup_of
from agentvm.policy.outlets import outlets
from agentvm.policy.proof.descriptions import describe, describe_addresses
from agentvm.spec import names

_NO_LIMIT = 1 << 20  # A list length so high that no list is cut short: a reviewer must see every entry.

Kind = Literal["gained", "lost", "added", "removed", "changed"]
Category = Literal["name", "address", "outlet", "privilege", "workstation", "key"]

SIGNS: dict[Kind, str] = {"gained": "+", "added": "+", "lost": "-", "removed": "-", "changed": "!"}

_SENTENCES: dict[Category, str] = {
    "name": "{guest} can {when} reach {target}",
    "address": "{guest} can {when} reach {target}",
    "outlet": "{guest} can {when} send data out by {target}",
    "privilege": "{guest} can {when} use {target}",
    "workstation": "{target} can {when} reach {guest} by SSH and Mosh",
    "key": "the key {target} can {when} log in to {guest}",
}


@dataclass(frozen=True)
class AccessChange:
    guest: str | None  # None if the change concerns the whole stack.
    kind: Kind
    text: str
    # These are set for what a guest has gained or lost, so that similar changes can be put in one sentence.
    category: Category | None = None
    target: str = ""
    setup: str | None = None  # The repository, if the change holds only during its set-up.

    def as_json(self) -> dict[str, object]:
        return {"guest": self.guest, "kind": self.kind, "text": self.text}


def changes(old: Facts | None, new: Facts) -> list[AccessChange]:
    """Return the differences between two versions of a stack. `old` is None if the stack is new."""
    found = list(_stack_changes(old, new)) if old else [AccessChange(None, "added", "the stack is new")]
    old_guests = old.guests if old else {}
    new_guests = new.guests
    for name in {**new_guests, **old_guests}:
        if name not in old_guests:
            found.append(AccessChange(name, "added", f"{name} is a new guest, with egress {new_guests[name].egress}"))
        elif name not in new_guests:
            found.append(AccessChange(name, "removed", f"{name} is removed"))
        elif old_guests[name].egress != new_guests[name].egress:
            text = describe_change(f"{name}'s egress", old_guests[name].egress, new_guests[name].egress)
            found.append(AccessChange(name, "changed", text))
        before, after = access_of(old, name), access_of(new, name)
        found += _guest_changes(name, "gained", [*_extra_access(after, before), *_extra_outlets(new, old, name)])
        found += _setup_changes(name, "gained", new, old)
        if name in new_guests:
            found += _guest_changes(name, "lost", [*_extra_access(before, after), *_extra_outlets(old, new, name)])
            found += _setup_changes(name, "lost", old, new)
    return found


def sentence(kind: Kind, category: Category, guest: str, target: str, setup: str | None = None) -> str:
    """Say that a guest has gained or lost a target. Each of the two may be a list, joined into one string."""
    text = _SENTENCES[category].format(guest=guest, target=target, when="now" if kind == "gained" else "no longer")
    return f"{text}, {during_setup_of(setup)}" if setup else text


def describe_change(what: str, old: object, new: object) -> str:
    return f"{what} is now {new}, and was {old}"


def _stack_changes(old: Facts, new: Facts) -> Iterator[AccessChange]:
    for key, value in new.settings.items():
        if old.settings.get(key, value) != value:
            yield AccessChange(None, "changed", describe_change(key, old.settings[key], value))
    if old.local is None or new.local is None:
        return
    if public := old.local - new.local:
        yield AccessChange(None, "gained", f"{describe_addresses(public, 4, _NO_LIMIT)} no longer counts as local")
    if local := new.local - old.local:
        yield AccessChange(None, "lost", f"{describe_addresses(local, 4, _NO_LIMIT)} now counts as local")


def _guest_changes(guest: str, kind: Kind, targets: Iterable[tuple[Category, str]]) -> Iterator[AccessChange]:
    for category, target in targets:
        yield AccessChange(guest, kind, sentence(kind, category, guest, target), category, target)


def _setup_changes(guest: str, kind: Kind, one: Facts | None, other: Facts | None) -> Iterator[AccessChange]:
    """Yield what a set-up adds to the guest's reach under `one` and not under `other`."""
    others = set(_setup_additions(other, guest))
    for repository, category, target in _setup_additions(one, guest):
        if (repository, category, target) not in others:
            text = sentence(kind, category, guest, target, repository)
            yield AccessChange(guest, kind, text, category, target, repository)


def _setup_additions(facts: Facts | None, guest: str) -> Iterator[tuple[str, Category, str]]:
    for repository, widened in facts.during_setups(guest).items() if facts else ():
        reach = _extra_access(access_of(widened, guest), access_of(facts, guest))
        yield from ((repository, *each) for each in (*reach, *_extra_outlets(widened, facts, guest)))


def _extra_access(one: Access, other: Access) -> Iterator[tuple[Category, str]]:
    """Yield each thing that `one` allows and `other` does not."""
    direct, addresses = one.direct - other.direct, _missing_from(one.services, other.services)
    if one.public_https and not other.public_https:
        addresses.append("every public address tcp/443")
        direct -= one.public_https
    yield from (("address", each) for each in (*addresses, *describe(direct, "out", _NO_LIMIT)))
    # An allowed host name opens ports 80 and 443. If `other` already has 443 to every public address, only 80 is new.
    ports = " tcp/80" if other.public_https else ""
    if not other.every_name:
        listed = [name for name in one.names if not names.entries_allowing(other.names, name)]
        yield from (("name", name + ports) for name in (["every public name"] if one.every_name else listed))
    yield from (("privilege", privilege) for privilege in _missing_from(one.privileges, other.privileges))
    if workstations := one.workstations - other.workstations:
        yield "workstation", describe_addresses(workstations, 4, _NO_LIMIT)
    yield from (("key", key) for key in _missing_from(one.keys, other.keys))


def _extra_outlets(one: Facts | None, other: Facts | None, guest: str) -> Iterator[tuple[Category, str]]:
    """Yield each place to which the guest can send data under `one` and not under `other`."""
    others = outlets(other, guest)
    is_open = any(each.kind == "internet" for each in others)
    for outlet in outlets(one, guest):
        is_covered = outlet.kind == "name" and (is_open or names.entries_allowing([x.to for x in others], outlet.to))
        kinds = {each.kind for each in others if each.to == outlet.to}
        # A registry that only fetched is a wider outlet once it takes uploads.
        if not is_covered and (not kinds or (outlet.kind, kinds) == ("upload", {"fetcher"})):
            yield "outlet", outlet.to


def _missing_from(entries: Iterable[str], others: tuple[str, ...]) -> list[str]:
    return [each for each in entries if each not in others]

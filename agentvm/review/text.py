"""Writing a summary as short lines of plain text. Machines with the same change share a line."""

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from agentvm.policy import diff
from agentvm.review.summary import Detail, Summary
from agentvm.spec import names
from agentvm.spec.machine import GATEWAY
from agentvm.text import escaped

WIDTH = 100

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ACTION_SIGNS = {"delete": "-", "replace": "!", "restart": "!", "create": "+", "start": "+"}
_OPERATION_SIGNS = {"create": "+", "delete": "-", "update": "~"}
_MAX_LISTED = 5  # Only --json lists more of a guest's unfetched work or drift. Reach is never cut short.
_MAX_FILES = 10
_OF_NAMES = ("name", "outlet")


def as_text(summary: Summary) -> str:
    """Return the summary as lines of plain text, with no final newline."""
    heading = f"{summary.stack}: no changes." if summary.is_empty else f"{summary.stack}: `up` would do this."
    return "\n".join([heading, *lines(summary)])


def lines(summary: Summary) -> list[str]:
    """Return the summary's lines. Each starts with a sign of ours, and has no control character."""
    entries = [*_access_entries(summary.access), *_machine_entries(summary)]
    entries += [("!", summary.template)] if summary.template else []
    entries += _detail_entries(summary.settings, "")
    entries += _detail_entries(_first_of_each_machine(summary.drift), "repair ")
    changes = _group(((each.operation, each.type), each.name) for each in summary.resources)
    for (operation, type_), resources in changes.items():
        short = type_.removeprefix("pulumi-python:dynamic/")
        entries.append((_OPERATION_SIGNS.get(operation, "!"), f"{operation} {short}: {', '.join(resources)}"))
    if summary.files:
        entries.append(("!", f"read these changed files yourself: {', '.join(_first(summary.files, _MAX_FILES))}"))
    entries += [("#", note) for note in summary.notes]
    return [line for sign, text in entries for line in _wrap(sign, text)]


def _access_entries(changes: Sequence[diff.AccessChange]) -> Iterator[tuple[str, str]]:
    for kind in ("gained", "changed", "lost"):
        sign, of_kind = diff.SIGNS[kind], [change for change in changes if change.kind == kind]
        yield from ((sign, change.text) for change in of_kind if not change.category)
        targets = _group(((each.category, each.setup, each.guest), each.target) for each in of_kind if each.category)
        guests = _group(
            ((category, setup, target), str(guest))
            for (category, setup, guest), listed in targets.items()
            for target in (_fold_presets(listed) if category in _OF_NAMES else listed)
        )
        shared = _group(
            ((category, setup, ", ".join(who)), target) for (category, setup, target), who in guests.items()
        )
        for (category, setup, who), listed in shared.items():
            yield sign, diff.sentence(kind, category, who, _join_targets(category, listed), setup)


def _fold_presets(listed: Sequence[str]) -> list[str]:
    """Replace names with the preset that they make up. A preset that is only partly there is left as its names."""
    presets = {
        preset: entries
        for preset, entries in names.presets().items()
        if entries and all(names.entries_allowing(listed, entry) for entry in entries) and {*entries} & {*listed}
    }
    folded = {entry for entries in presets.values() for entry in entries}
    return [*presets, *(name for name in listed if name not in folded)]


def _join_targets(category: diff.Category, targets: Sequence[str]) -> str:
    if category not in _OF_NAMES:
        return "; ".join(targets)  # A target can have commas of its own.
    presets = [each for each in targets if each in names.presets()]
    others = ", ".join(each for each in targets if each not in presets)
    folded = f"the preset{'s' if presets[1:] else ''} {', '.join(presets)}" if presets else ""
    return "; ".join(filter(None, [others, folded]))


def _machine_entries(summary: Summary) -> Iterator[tuple[str, str]]:
    for action, sign in _ACTION_SIGNS.items():
        changes = _group((each.reason, each.name) for each in summary.machines if each.action == action)
        for reason, machines in changes.items():
            interrupts = GATEWAY in machines and action in ("restart", "replace")
            effect = ", which interrupts every guest's connections" if interrupts else ""
            yield sign, f"{action} {', '.join(machines)}{effect}" + (f": {reason}" if reason else "")
    for guest, work in summary.work.items():
        yield from (("!", f"unfetched work on {guest}: {line}") for line in _first(work, _MAX_LISTED))
    if clean := [guest for guest, work in summary.work.items() if not work]:
        yield "#", f"There is no unfetched work on {', '.join(clean)}."


def _detail_entries(details: Iterable[Detail], verb: str) -> Iterator[tuple[str, str]]:
    for text, machines in _group((each.text, each.machine) for each in details).items():
        subject = ", ".join(filter(None, machines))
        yield "~", f"{verb}{subject}: {text}" if subject else text


def _first_of_each_machine(details: Sequence[Detail]) -> Iterator[Detail]:
    for machine, texts in _group((each.machine, each.text) for each in details).items():
        yield from (Detail(machine, text) for text in _first(texts, _MAX_LISTED))


def _first(entries: Sequence[str], count: int) -> Sequence[str]:
    return [*entries[:count], f"and {len(entries) - count} more"] if entries[count + 1 :] else entries


def _group(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _wrap(sign: str, text: str) -> list[str]:
    raw = text.encode(errors="backslashreplace")
    return textwrap.wrap(
        escaped(raw, len(raw)),
        WIDTH,
        initial_indent=f"{sign} ",
        subsequent_indent=f"{sign}     ",  # Every line has the sign, so that a `diff` code block colours it.
        break_long_words=False,
        break_on_hyphens=False,
    )

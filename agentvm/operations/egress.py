"""Changing what a guest may reach through the gateway: by its allowlist, or by opening the internet for a time."""

from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter

from agentvm import progress
from agentvm.errors import InputError
from agentvm.guest import clock, gateway_sync
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import can_be_allowed
from agentvm.hosts import Power
from agentvm.operations import lock
from agentvm.project import edit, shared_settings
from agentvm.spec import Machine, names
from agentvm.spec.values import BadValueError

_MAX_DENIED_NAMES = 20


def change_allowlist(deployment: Deployment, guest: str, requested: Sequence[str], *, remove: bool) -> list[str]:
    """Change the guest's allowlist in the stack file and the gateway, and return it. A failure restores the file."""
    files = deployment.files
    with lock.exclusive(deployment):
        # Reload the stack file, as the user may have edited it while `agentvm allow` waited for an answer.
        entries = _new_allowlist(Deployment(files, files.load()), guest, requested, remove=remove)
        with edit.undone_on_failure(edit.set_key(files, ("guests", guest, "allow"), entries)):
            changed = Deployment(files, files.load())
            if changed.vm(changed.require_gateway()).power() is not Power.ABSENT:
                changed.prove()
                gateway_sync.send_allow_lists(changed)
    return entries


def most_denied_names(deployment: Deployment, guest: str) -> list[tuple[str, int]]:
    """Return (name, count) for the host names most often denied to this guest that are still not allowed."""
    entries = deployment.gateway_client().log(guest, denied=True, count=1000)
    denied = [entry.name for entry in entries if can_be_allowed(entry.name, entry.verdict)]
    allowed = deployment.stack.guests[guest].allow
    return Counter(name for name in denied if not names.entries_allowing(allowed, name)).most_common(_MAX_DENIED_NAMES)


def allow_internet(deployment: Deployment, guest: Machine, seconds: int) -> None:
    """Let the guest reach every public host name for `seconds`. Zero puts the guest back on its allowlist at once."""
    gateway = deployment.gateway_client()
    if (declared := deployment.stack.guests[guest.name].egress) != "allowlist":
        raise InputError(
            f"{guest.name} has `egress: {declared}`, and so no list to loosen", "change `egress` in the stack file"
        )
    lock.require_filtered(deployment, guest)
    clock.correct(deployment)
    gateway.loosen(guest.name, seconds)


def _new_allowlist(deployment: Deployment, guest: str, requested: Sequence[str], *, remove: bool) -> list[str]:
    """Return the guest's allowlist with `requested` added or removed. Kept entries stay as the user wrote them."""
    deployment.require_gateway()
    declared = deployment.stack.guests[deployment.machine(guest).name]
    if declared.egress != "allowlist":
        raise InputError(f"{guest} has `egress: {declared.egress}`, and so no list", "write `egress: allowlist`")
    try:
        entries = list(dict.fromkeys(map(names.normalise_allow_entry, requested)))
    except BadValueError as error:
        raise InputError(error.cause, error.fix) from None
    written = _written_entries(deployment, guest)
    default = deployment.stack.default_allow(guest)
    wanted = list(written)
    if remove:
        wanted = _without(wanted, entries, default)
        _require_listed(deployment, guest, list(written), entries, default)
    else:
        for entry in entries:
            if not _is_covered(_all_parts(wanted, default), _all_parts([entry], default)):
                wanted.append(entry)
    return [written.get(entry, entry) for entry in wanted]


def _is_covered(present: Sequence[str], parts: Sequence[str]) -> bool:
    return all(part in present or names.entries_allowing(present, part) for part in parts)


def _without(listed: Sequence[str], entries: Sequence[str], default: Sequence[str]) -> list[str]:
    """Remove the entries from the list. Where that takes only part of `default` or `.example.org`, keep the rest."""
    removed, kept = _all_parts(entries, default), []
    for entry in listed:
        rest = [part for part in _all_parts([entry], default) if part not in removed]
        kept += [entry] if rest == _all_parts([entry], default) else rest
    for part in removed:
        presets_and_names = [each for entry in kept for each in (default if entry == names.DEFAULT else [entry])]
        if others := names.entries_allowing(presets_and_names, part):
            other = others[0]
            raise InputError(f"{part} is allowed by `{other}`", f"remove `{other}`, and allow the names to keep")
    return list(dict.fromkeys(kept))


def _require_listed(
    deployment: Deployment, guest: str, listed: Sequence[str], entries: Sequence[str], default: Sequence[str]
) -> None:
    """Raise if an entry to remove is not on the list, unless an interrupted removal left it on the gateway."""
    present = set(_all_parts(listed, default))
    if missing := [entry for entry in entries if present.isdisjoint(_all_parts([entry], default))]:
        if not gateway_sync.is_behind(deployment):
            raise InputError(f"{missing[0]} is not on {guest}'s list", f"its list is: {', '.join(listed) or 'empty'}")
        progress.say(f"{missing[0]} is not in the stack file. The gateway is behind the file, and gets its lists.")


def _all_parts(entries: Sequence[str], default: Sequence[str]) -> list[str]:
    """Expand each entry that is short for several. `default` has the presets that the word stands for in this guest."""
    return [part for entry in entries for part in (default if entry == names.DEFAULT else names.parts(entry))]


def _written_entries(deployment: Deployment, guest: str) -> dict[str, str]:
    """Map each normalized entry of the guest's `allow` key, in order, to the text that the user wrote for it."""
    written = (shared_settings.of_stack(deployment.files.file)["guests"][guest] or {}).get("allow", names.DEFAULT)
    entries: tuple[str, ...] = TypeAdapter(names.AllowEntries).validate_python(written)
    single = [entry for entry in written if entry and not {",", " "} & set(entry)] if isinstance(written, list) else []
    return {entry: entry for entry in entries} | {names.normalise_allow_entry(entry): entry for entry in single}

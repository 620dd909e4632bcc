"""Changing a guest's list: in the stack file, and at once in the gateway."""

from collections.abc import Sequence

from agentvm import progress
from agentvm.errors import InputError
from agentvm.guest import gateway_sync
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.operations import lock
from agentvm.project import edit
from agentvm.spec import names, read_settings
from agentvm.spec.values import BadValueError


def change(deployment: Deployment, guest: str, typed: Sequence[str], *, remove: bool) -> list[str]:
    """Return the new list. If the gateway does not take the change, it is taken out of the file again."""
    files = deployment.files
    with lock.exclusive(deployment):
        # The file may have been edited while a question waited for its answer.
        entries = _changed_list(Deployment(files, files.load()), guest, typed, remove=remove)
        with edit.undone_on_failure(edit.set_key(files, ("guests", guest, "allow"), entries)):
            changed = Deployment(files, files.load())
            if changed.vm(changed.require_gateway()).power() is not Power.ABSENT:
                changed.prove()
                gateway_sync.deliver(changed)
    return entries


def _changed_list(deployment: Deployment, guest: str, typed: Sequence[str], *, remove: bool) -> list[str]:
    """The list to write. What stays keeps the user's own spelling."""
    deployment.require_gateway()
    declared = deployment.stack.guests[deployment.machine(guest).name]
    if declared.egress != "allowlist":
        raise InputError(f"{guest} has `egress: {declared.egress}`, and so no list", "write `egress: allowlist`")
    try:
        entries = list(dict.fromkeys(map(names.read_entry, typed)))
    except BadValueError as error:
        raise InputError(error.cause, error.fix) from None
    if remove:
        wanted = [entry for entry in declared.allow if entry not in entries]
        for entry in entries:
            if others := names.covering(wanted, entry):
                raise InputError(f"{entry} is allowed by `{others[0]}`", "remove that, and allow the names to keep")
        if missing := [entry for entry in entries if entry not in declared.allow]:
            if not gateway_sync.is_behind(deployment):
                raise InputError(f"{missing[0]} is not on {guest}'s list", f"its list is: {', '.join(declared.allow)}")
            progress.say(f"{missing[0]} is not in the stack file. The gateway is behind the file, and gets its lists.")
    else:
        new = [entry for entry in entries if entry not in declared.allow and not names.covering(declared.allow, entry)]
        wanted = [*declared.allow, *new]
    spelling = _spellings(deployment, guest)
    return [spelling.get(entry, entry) for entry in wanted]


def _spellings(deployment: Deployment, guest: str) -> dict[str, str]:
    written = (read_settings(deployment.files.file.read_bytes())["guests"][guest] or {}).get("allow")
    single = [entry for entry in written if entry and not {",", " "} & set(entry)] if isinstance(written, list) else []
    return {names.read_entry(entry): entry for entry in single}

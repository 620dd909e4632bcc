"""Adding and removing computers in a stack's roster, the committed list of the workstations that share the stack."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from filelock import FileLock

from agentvm import files
from agentvm.errors import FailedError, InputError
from agentvm.project.keys import Identity
from agentvm.project.layout import StackFiles
from agentvm.project.roster import NAME_PATTERN, Computer, Roster
from agentvm.spec import Stack, lasting_machines


def require_roster(stack: StackFiles) -> Roster:
    if not (roster := stack.roster()):
        raise InputError(
            f"there is no stacks/{stack.roster_file.name}",
            "run `agentvm up` on the computer that made the stack, commit that file, and pull it here",
        )
    return roster


def join(stack: StackFiles, spec: Stack, name: str | None) -> str:
    """Add this computer to the roster, and return its name there. If it is listed already, `name` renames it."""
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name[:50]!r} cannot name a computer", "use up to 40 lower-case letters, digits and hyphens")
    identity = Identity.adopt(stack, require_roster(stack))
    with _edit_roster(stack) as roster:
        return _add_this_computer(roster, identity, spec, name)


def admit(stack: StackFiles, spec: Stack) -> list[str]:
    """Add this computer to the roster, sign the other computers' login keys, and return those newly given access."""
    identity = Identity(stack)
    with _edit_roster(stack) as roster:
        if roster.owner != identity.owner:
            raise InputError(
                f"stacks/{stack.roster_file.name} belongs to a stack that was not made with this computer's keys",
                "run `agentvm join`; or, if this computer made the guests, delete that file",
            )
        identity.require_not_removed(roster)
        own, signer = _add_this_computer(roster, identity, spec, None), identity.signer().public
        new = [name for name in roster.computers if name != own and not roster.is_admitted(name)]
        for name, other in roster.computers.items():
            if name != own and signer not in other.certificates:
                other.certificates[signer] = identity.signer().certify(other.login, name)
        return new


def remove(stack: StackFiles, name: str) -> None:
    """Remove a computer from the roster and revoke its keys, since its certificates would otherwise stay valid."""
    own = require_roster(stack).name_of(Identity(stack).login_key().public)
    with _edit_roster(stack) as roster:
        if name not in roster.computers:
            raise InputError(f"there is no computer {name[:50]!r}", f"name one of: {', '.join(roster.computers)}")
        if name == own:
            raise InputError(f"{name} is this computer, which would be locked out", "remove it from another one")
        if not own or not roster.is_admitted(own):
            raise InputError("this computer has not been admitted itself", "pull, or remove it from one that has")
        computer = roster.computers.pop(name)
        roster.removed += [computer.login, computer.signer]


def require_login_after_restore(stack: StackFiles, what: str, made: datetime) -> None:
    """Raise if restoring a snapshot or seed ISO would lock this computer out. `what` names it; `made` is its date."""
    if not (stack.joined and (roster := stack.roster())):
        return
    if roster.since and made < roster.since:
        raise FailedError(
            f"nothing was changed, as {what} lets in only the computer that made the stack", "run this on that one"
        )
    if not (name := roster.name_of(Identity(stack).login_key().public)) or not roster.is_admitted(name):
        raise FailedError(
            f"nothing was changed, as stacks/{stack.roster_file.name} has no certificate for this computer",
            "run `agentvm up` on a computer that has the state, commit that file, and pull it here",
        )


def record_slot(stack: StackFiles, guest: str, slot: int | None) -> None:
    """Record a guest's slot (the number of its network link to the gateway) from Pulumi's state. None deletes it."""
    with _lock(stack):
        recorded, roster = stack.own_slots(), stack.roster()
        # Delete stale records: this guest's old slot, and any other guest that is recorded in this slot.
        for name, number in recorded.items():
            if (name == guest) != (number == slot):
                stack.slot_record(name).unlink()
        if slot and recorded.get(guest) != slot:
            files.write(stack.slot_record(guest), f"{slot}\n")
        if roster and roster.slots.get(guest) != slot:
            others = {name: number for name, number in roster.slots.items() if name != guest and number != slot}
            roster.slots = dict(sorted((others | ({guest: slot} if slot else {})).items()))
            _write_if_changed(stack, roster)


def _add_this_computer(roster: Roster, identity: Identity, spec: Stack, new_name: str | None) -> str:
    """Add this computer to the roster, or rename it, and return its name. Also add its SSH host key for each VM."""
    login = identity.login_key().public
    current_name = roster.name_of(login)
    name = new_name or current_name or _unused_name(roster)
    if name != current_name and name in roster.computers:
        raise InputError(f"another computer is named {name}", "choose another name")
    if current_name:
        roster.computers = {name if key == current_name else key: entry for key, entry in roster.computers.items()}
    else:
        roster.computers[name] = Computer(login=login, signer=identity.signer().public)
    # Publish host keys in advance, so that other computers recognize a guest as soon as this one rebuilds it.
    for machine in lasting_machines(spec):
        pinned = roster.host_keys.setdefault(machine.name, [])
        if (key := identity.host_key(machine.name).public) not in pinned:
            pinned.append(key)
    return name


def _unused_name(roster: Roster) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower()).strip("-")[:30] or "computer"
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(roster.computers) + 2)))
    return next(name for name in names if name not in roster.computers)


@contextmanager
def _edit_roster(stack: StackFiles) -> Iterator[Roster]:
    """Yield the roster under its lock, creating it if necessary, and save it if the block succeeds."""
    with _lock(stack):
        if not (roster := stack.roster()):
            since = datetime.now(UTC).replace(microsecond=0) if stack.has_made_machines else None
            roster = Roster(owner=Identity(stack).owner, since=since, slots=stack.own_slots())
        yield roster
        _write_if_changed(stack, roster)
        if roster.is_shared:
            _share_deploy_keys(stack)


def _share_deploy_keys(stack: StackFiles) -> None:
    """Move the records of the git deploy keys into stacks/, so that the other computers get them through git.

    Otherwise `agentvm repo` on another computer would delete those keys, since it has no record of them.
    """
    own, shared = stack.private("deploy-keys"), stack.file.with_name(f"{stack.name}.deploy-keys")
    if not shared.exists():
        files.write(shared / ".gitignore", "*.lock\n")
    if own.is_symlink():
        return
    if own.exists():
        for record in own.glob("*.json"):
            if not (shared / record.name).exists():
                files.write(shared / record.name, record.read_bytes())
        own.rename(own.with_suffix(".former"))
    own.symlink_to(os.path.relpath(shared, own.parent))


def _write_if_changed(stack: StackFiles, roster: Roster) -> None:
    if roster != stack.roster():
        files.write(stack.roster_file, roster.model_dump_json(indent=2) + "\n")


def _lock(stack: StackFiles) -> FileLock:
    return FileLock(stack.private("roster.lock"))

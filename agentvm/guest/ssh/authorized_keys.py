"""The SSH keys and certificates by which machines and the stack's computers recognise each other."""

from pathlib import Path

from agentvm.project import StackFiles
from agentvm.project.keys import Identity


def authorized_keys(stack: StackFiles) -> list[str]:
    """Return the authorized_keys lines of all the stack's computers, sorted so that every computer gets the same list.

    This computer's key is always included, so that installing the list never locks this computer out.
    """
    identity, roster = Identity(stack), stack.roster()
    pairs = {(identity.login_key().public, identity.signer().public)}
    if roster:
        identity.require_not_removed(roster)
        pairs |= {(each.login, each.signer) for each in roster.computers.values()}
    return [line for login, signer in sorted(pairs) for line in (login, f"cert-authority {signer}")]


def login_files(stack: StackFiles, dev_keys: tuple[str, ...] | None) -> dict[str, str]:
    """Return the files for cloud-init/machine/logins.sh. Without `dev_keys`, as on the gateway, dev has no login."""
    roster = stack.roster()
    admin = authorized_keys(stack)
    lines = {"admin_keys": admin, "revoked_keys": roster.removed if roster else []}
    if dev_keys is not None:
        lines["authorized_keys"] = [*admin, *dev_keys]
    return {name: "".join(f"{line}\n" for line in entries) for name, entries in lines.items()}


def host_keys(stack: StackFiles, machine: str) -> list[str]:
    roster = stack.roster()
    pinned = roster.host_keys.get(machine, []) if roster else []
    return list(dict.fromkeys([Identity(stack).host_key(machine).public, *pinned]))


def certificates(stack: StackFiles) -> dict[Path, str]:
    """Return the certificates that other computers have signed for this one, by the path where OpenSSH reads each."""
    roster = stack.roster()
    if not roster or not (name := roster.name_of(Identity(stack).login_key().public)):
        return {}
    # sshd allows six authentication attempts. Trying the key without a certificate uses one, which leaves five.
    signed = [*roster.computers[name].certificates.values()][:5]
    return {stack.private("ssh", f"{number}-cert.pub"): f"{text}\n" for number, text in enumerate(signed)}

"""Keeping the record true when a guest is rolled back, made anew or deleted."""

from agentvm.guest.deployment import Deployment
from agentvm.guest.sign_in import forget_sign_in
from agentvm.guest.ssh.connection import DEV
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.work.deploy_keys import forge, keyring, record


def revocations(files: StackFiles, guest: str) -> list[str]:
    """A line for each key that is recorded for the guest. The guest is not asked."""
    return [forge.revocation(key) for key in record.read(files, guest).keys]


def forget(files: StackFiles, guest: str) -> None:
    """For a guest whose disk is gone. `repo list` goes on showing its keys, as to be revoked."""
    record.sealed_path(files, guest).unlink(missing_ok=True)
    forget_sign_in(files, guest)
    if record.read(files, guest).in_use:
        with record.editing(files, guest) as held:
            for key in held.keys:
                key.in_use = False


def lost(deployment: Deployment, machine: Machine) -> list[str]:
    """Bring the guest and the record into line, and return a line for each key that the guest turns out to lack.

    A removed key that a snapshot has brought back is deleted again.
    """
    files, guest = deployment.files, machine.name
    if not record.read(files, guest).keys:
        return []
    with record.editing(files, guest) as held:
        missing = keyring.keep_only(deployment.connect(machine, DEV), held.in_use)
        if record.sealed_path(files, guest).exists():
            missing = []  # They are on their way back.
        for key in missing:
            key.in_use = False
        keyring.write_routes(deployment, machine, held.in_use)
    return [forge.revocation(key) for key in missing]

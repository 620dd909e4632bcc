"""A computer joins a stack, or is taken off it."""

import hashlib
import os

from agentvm import files, progress
from agentvm.errors import AgentvmError, InputError
from agentvm.guest import configure
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import ADMIN
from agentvm.hosts import Power
from agentvm.project import computers
from agentvm.spec import lasting_machines
from agentvm.workstation import locking


def require_shareable(deployment: Deployment) -> None:
    if not deployment.host.is_shareable:
        raise InputError("the local host's guests are for this computer alone", "share a Proxmox stack instead")


def join(deployment: Deployment, name: str | None, token: str) -> str:
    """Nothing is written unless the host takes the token. Returns this computer's name."""
    deployment.host.try_token(token)
    with locking.exclusive(deployment):
        name = computers.join(deployment.files, deployment.stack, name)
        files.write(deployment.files.token_file, f"{token}\n", 0o600)
    return name


def remove(deployment: Deployment, name: str) -> list[str]:
    """Returns the machines that could not be told."""
    untold = []
    with locking.exclusive(deployment):
        powers = {machine: deployment.host.power(machine) for machine in lasting_machines(deployment.stack)}
        # The roster forgets the name, so this is how the same command finishes what it left undone.
        unfinished = deployment.files.private("removing", hashlib.sha256(os.fsencode(name)).hexdigest())
        if is_listed := name in computers.require_roster(deployment.files).computers:
            files.write(unfinished, b"")
        if is_listed or not unfinished.exists():
            computers.remove(deployment.files, name)
        for machine in [machine for machine, power in powers.items() if power is not Power.ABSENT]:
            guest = deployment.stack.guests.get(machine.name)
            try:
                ssh = deployment.connect(machine, ADMIN)
                configure.deliver_logins(deployment.files, ssh, guest.keys if guest else None)
            except AgentvmError as error:
                progress.say(f"warning: {error.cause}")
                untold.append(machine.name)
        if not untold:
            unfinished.unlink()
    return untold

"""A computer joins a stack, or is taken off it."""

import hashlib
import os

from agentvm import files, progress
from agentvm.errors import AgentvmError, InputError
from agentvm.guest import configure
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.hosts.host import Sharing
from agentvm.operations import lock
from agentvm.project import computers
from agentvm.spec import lasting_machines


def require_shareable(deployment: Deployment) -> Sharing:
    if not deployment.host.sharing:
        raise InputError("the local host's guests are for this computer alone", "share a Proxmox stack instead")
    return deployment.host.sharing


def join(deployment: Deployment, name: str | None, token: str) -> str:
    """Nothing is written unless the host takes the token. Returns this computer's name."""
    require_shareable(deployment).try_token(token)
    with lock.exclusive(deployment):
        name = computers.join(deployment.files, deployment.stack, name)
        files.write(deployment.files.token_file, f"{token}\n", 0o600)
    return name


def remove(deployment: Deployment, name: str) -> list[str]:
    """Returns the machines that could not be told."""
    untold = []
    with lock.exclusive(deployment):
        powers = {machine: deployment.vm(machine).power() for machine in lasting_machines(deployment.stack)}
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

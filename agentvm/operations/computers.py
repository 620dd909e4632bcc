"""Adding a computer to a shared stack, listing the computers, and removing one."""

import hashlib
import os
from dataclasses import dataclass

from agentvm import files, progress
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import AgentvmError
from agentvm.guest import configure
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.operations import lock, prompts
from agentvm.operations.workstations import own_address, require_shareable
from agentvm.project import Project, computers
from agentvm.project.keys import Identity, fingerprint
from agentvm.project.roster import Roster
from agentvm.spec import lasting_machines

_STEPS_TO_ADMISSION = (
    "Here: add and commit stacks/, and push.",
    "On a computer that has the stack's state: pull, run `agentvm up`, add and commit stacks/, and push.",
    "Here: pull.",
)


@dataclass(frozen=True)
class Member:
    name: str
    fingerprint: str
    admitted: bool


def join(stack_name: str | None, name: str | None) -> tuple[Member, list[str]]:
    """Add this computer to the stack if Proxmox accepts its API token. Return the member and the user's next steps."""
    stack = Project.around(Project.locate().root).stack(stack_name)  # `join` works before `agentvm approve`.
    deployment = Deployment(stack, stack.load())
    sharing = require_shareable(deployment)
    computers.require_roster(stack)
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or prompts.ask_token(stack.kept_token())
    sharing.try_token(token)
    with lock.exclusive(deployment):
        name = computers.join(stack, deployment.stack, name)
        files.write(stack.token_file, f"{token}\n", 0o600)

    member = _read_member(computers.require_roster(stack), name)
    steps = [] if member.admitted else list(_STEPS_TO_ADMISSION)
    network, own = deployment.stack.network, own_address(deployment)
    if own and not network.jump and not any(own in entry for entry in network.workstations):
        steps.append(f"Here: run `agentvm workstation add`, as {own} is not listed, and commit the stack file.")
    return member, steps


def list_members(deployment: Deployment) -> tuple[list[Member], str | None]:
    """Return the computers that have joined, and the name of this computer if it is one of them."""
    require_shareable(deployment)
    roster = computers.require_roster(deployment.files)
    own_name = roster.name_of(Identity(deployment.files).login_key().public) if deployment.files.used else None
    return [_read_member(roster, name) for name in roster.computers], own_name


def _read_member(roster: Roster, name: str) -> Member:
    return Member(name, fingerprint(roster.computers[name].login), roster.is_admitted(name))


def remove(deployment: Deployment, name: str) -> list[str]:
    """Revoke a computer's SSH keys. Return the VMs that could not be reached, and so still accept those keys."""
    require_shareable(deployment)
    not_updated = []
    with lock.exclusive(deployment):
        machines = [m for m in lasting_machines(deployment.stack) if deployment.vm(m).power() is not Power.ABSENT]
        # This file exists until every VM has dropped the keys. It lets a retry accept a name that is no longer listed.
        unfinished = deployment.files.private("removing", hashlib.sha256(os.fsencode(name)).hexdigest())
        if is_listed := name in computers.require_roster(deployment.files).computers:
            files.write(unfinished, b"")
        if is_listed or not unfinished.exists():
            computers.remove(deployment.files, name)
        for machine in machines:
            guest = deployment.stack.guests.get(machine.name)
            try:
                ssh = deployment.connect(machine, ADMIN)
                configure.deliver_logins(deployment.files, ssh, guest.keys if guest else None)
            except AgentvmError as error:
                progress.say(f"warning: {error.cause}")
                not_updated.append(machine.name)
        if not not_updated:
            unfinished.unlink()
    return not_updated

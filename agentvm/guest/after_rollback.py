"""Bringing a guest whose disk has gone back in time up to today.

It is marked before its disk is touched and until this is done, so whichever command comes next finishes the work.
"""

from pathlib import Path

from agentvm import files, progress
from agentvm.guest import clock, gateway_sync
from agentvm.guest.configure import Settings, configure, guest_payload, stamp_of
from agentvm.guest.deployment import Deployment
from agentvm.guest.payload import Payload, digest
from agentvm.guest.sign_in import forget_sign_in
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import BASE_SNAPSHOT
from agentvm.spec import Machine
from agentvm.spec.paths import split_copy


def begin(deployment: Deployment, machine: Machine) -> None:
    files.write(_mark(deployment, machine), b"")


def reverted(deployment: Deployment, machine: Machine, snapshot: str) -> None:
    files.write(_mark(deployment, machine), snapshot)
    if snapshot == BASE_SNAPSHOT:
        forget_sign_in(deployment.files, machine.name)


def is_unfinished(deployment: Deployment, machine: Machine) -> bool:
    return _mark(deployment, machine).exists()


def todays_payload(deployment: Deployment, machine: Machine) -> Payload:
    settings = Settings.of(deployment.stack, machine.name)
    if not _elsewhere(deployment, machine):
        return guest_payload(deployment.files, machine, settings)
    # Sent a part of the list, the guest would delete the rest.
    whole = guest_payload(deployment.files, machine, settings.model_copy(update={"home": ()}))
    return {name: content for name, content in whole.items() if not name.startswith("home/")}


def finish(deployment: Deployment, machine: Machine) -> None:
    """Of a guest that has been started. Without a mark there is nothing to do."""
    if machine == deployment.gateway:
        gateway_sync.catch_up(deployment)
    if not is_unfinished(deployment, machine):
        return
    admin, content = deployment.ssh(machine, ADMIN), todays_payload(deployment, machine)
    to_base = _mark(deployment, machine).read_text() == BASE_SNAPSHOT
    # Only `base` has never been in an agent's hands, so only its word is taken.
    if not to_base or stamp_of(admin) != digest(content):
        progress.say(f"Giving {machine.name} today's configuration, after its rollback.")
        if absent := _elsewhere(deployment, machine):
            progress.say(f"warning: this computer has no {absent[0]}, so `home` stays as the snapshot has it")
        configure(deployment.files, deployment.host, machine, content)
    admin.open()
    # A guest has no time service. If it has booted, it read the host's clock, which is closer than this can set it.
    if (machine.warm and to_base) or clock.error_of(admin) != 0:
        clock.set_now(admin)
    forget(deployment, machine)


def forget(deployment: Deployment, machine: Machine) -> None:
    _mark(deployment, machine).unlink(missing_ok=True)


def _elsewhere(deployment: Deployment, machine: Machine) -> list[str]:
    """The `home` files that this computer lacks, and another of the stack's may have."""
    roster, root = deployment.files.roster(), deployment.files.project.root
    sources = [split_copy(entry)[0] for entry in deployment.stack.guests[machine.name].home]
    return (
        [name for name in sources if not (root / Path(name).expanduser()).exists()]
        if roster and roster.is_shared
        else []
    )


def _mark(deployment: Deployment, machine: Machine) -> Path:
    return deployment.files.private("restoring", machine.name)

"""Updates a guest's configuration and clock after its disk has been rolled back to a snapshot.

A flag file exists from before the rollback until the update is done, so the next command can finish an interrupted one.
"""

from collections.abc import Callable
from pathlib import Path

from agentvm import files, progress
from agentvm.guest import clock, gateway_sync, supplies
from agentvm.guest.configure import Settings, configure, configured_digest, guest_payload, trust_files
from agentvm.guest.deployment import Deployment
from agentvm.guest.machine_records import forget_sign_in
from agentvm.guest.payload import Payload, digest
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import BASE_SNAPSHOT
from agentvm.spec import Machine
from agentvm.spec.paths import split_copy


def begin(deployment: Deployment, machine: Machine) -> None:
    """Record that a rollback has begun. Call this before the disk is touched."""
    files.write(_flag_file(deployment, machine), b"")


def reverted(deployment: Deployment, machine: Machine, snapshot: str) -> None:
    """Record which snapshot the guest's disk was reverted to."""
    files.write(_flag_file(deployment, machine), snapshot)
    if snapshot == BASE_SNAPSHOT:
        forget_sign_in(deployment.files, machine.name)


def is_unfinished(deployment: Deployment, machine: Machine) -> bool:
    return _flag_file(deployment, machine).exists()


def current_payload(deployment: Deployment, machine: Machine) -> Payload:
    settings = Settings.for_guest(deployment.stack, machine.name)
    if not _missing_home_files(deployment, machine):
        return guest_payload(deployment.files, machine, settings)
    # This computer lacks some dotfiles. Sending only the rest would make the guest delete those, so send none at all.
    content = guest_payload(deployment.files, machine, settings.model_copy(update={"home": ()}))
    return {name: file for name, file in content.items() if not name.startswith("home/")}


def finish(deployment: Deployment, machine: Machine, before_secrets: Callable[[str], None] | None = None) -> None:
    """Bring a running guest up to date after a rollback. For a gateway, send pending allow lists.

    `before_secrets` gets the configuration's digest once the guest has that, and has had no secret in its memory.
    """
    if machine == deployment.gateway:
        gateway_sync.catch_up(deployment)
    if not is_unfinished(deployment, machine):
        return
    # The authority's certificate comes from the gateway, since this computer may not have Pulumi's state.
    trust = trust_files(deployment.gateway_client().authority() if machine.gateway else "")
    admin, content = deployment.ssh(machine, ADMIN), {**current_payload(deployment, machine), **trust}
    to_base = _flag_file(deployment, machine).read_text() == BASE_SNAPSHOT
    # An agent can forge the guest's configuration hash, so trust it only in `base`, a snapshot no agent has used.
    if is_outdated := not to_base or configured_digest(admin) != digest(content):
        progress.say(f"Giving {machine.name} today's configuration, after its rollback.")
        if absent := _missing_home_files(deployment, machine):
            progress.say(f"warning: this computer has no {absent[0]}, so `home` stays as the snapshot has it")
        configure(deployment.files, deployment.host, machine, content)
    admin.open()
    # Keep a clock that was set at boot, as SSH sets it less exactly. A `warm` guest resumes `base` without booting.
    if (machine.warm and to_base) or clock.measure_offset(admin) != 0:
        clock.set_now(admin)
    if before_secrets:
        before_secrets(digest(content))
    # A warm `base` may have been saved after it was reconfigured, and before its dropped packages were removed.
    supplies.restore(deployment, machine, was_reconfigured=is_outdated or bool(machine.warm))
    forget(deployment, machine)


def forget(deployment: Deployment, machine: Machine) -> None:
    """Record that the guest has no unfinished rollback."""
    _flag_file(deployment, machine).unlink(missing_ok=True)


def _missing_home_files(deployment: Deployment, machine: Machine) -> list[str]:
    """List the dotfiles in the guest's `home` setting that this computer lacks. Only a shared stack is checked."""
    roster, root = deployment.files.roster(), deployment.files.project.root
    if not roster or not roster.is_shared:
        return []
    sources = [split_copy(entry)[0] for entry in deployment.stack.guests[machine.name].home]
    return [name for name in sources if not (root / Path(name).expanduser()).exists()]


def _flag_file(deployment: Deployment, machine: Machine) -> Path:
    return deployment.files.private("restoring", machine.name)

"""Preserves a guest's Claude Code sign-in and deploy keys across a rollback to `base`, its first snapshot.

The guest seals (encrypts) them with a secret that `base` also holds, so it can decrypt them after the rollback, and the
workstation stores them without being able to. Any job could replace the sign-in, even later through a program that it
leaves behind, and a rollback must undo that. So only the sign-in from before the guest's first job is preserved.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import data, files, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.machine_records import sign_in_path
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.guest.ssh.transport import bad_reply, checked_output
from agentvm.spec import Machine
from agentvm.work.deploy_keys import keyring, record

_JOBS_DIRECTORY = "/var/lib/agentvm-jobs"  # Exists, owned by root, in any guest that has ever been given a job.


@contextmanager
def preserve_credentials(deployment: Deployment, machine: Machine) -> Iterator[None]:
    """Save the sign-in and keys, and restore them after the block. If the block fails, `resume` restores them later."""
    keys, sign_in = _sealed_files(deployment, machine).values()
    try:
        _restore(deployment, machine)
        if sealed := _run_seal_script(deployment, machine, "seal", "keys"):
            files.write(keys, sealed, 0o600)
        if sealed := _trusted_sign_in(deployment, machine):
            files.write(sign_in, sealed, 0o600)
        elif _run_seal_script(deployment, machine, "seal", "sign-in"):
            progress.say(
                f"{machine.name}'s sign-in is not kept, as a job could have made it. Sign in again afterwards."
            )
    except AgentvmError as error:
        sealed_earlier = keys.exists() or sign_in.exists()
        outcome = "Those sealed earlier will be put back" if sealed_earlier else "Any that it has will be lost"
        progress.say(f"{machine.name} cannot seal its sign-in and deploy keys: {error.cause}. {outcome}.")
    yield
    _restore(deployment, machine)
    keyring.report_missing(deployment, machine)


def resume(deployment: Deployment, machine: Machine) -> None:
    """Restore the sign-in and deploy keys that an interrupted rollback saved. Contact the guest only if any exist."""
    if any(map(Path.exists, _sealed_files(deployment, machine).values())):
        _restore(deployment, machine)
        keyring.report_missing(deployment, machine)


def save_sign_in(deployment: Deployment, machine: Machine) -> None:
    """Save the guest's Claude Code sign-in once. Call this before queuing a job, which could replace the sign-in."""
    if not (path := sign_in_path(deployment.files, machine.name)).exists():
        files.write(path, _trusted_sign_in(deployment, machine), 0o600)


def _trusted_sign_in(deployment: Deployment, machine: Machine) -> bytes:
    """Return the encrypted Claude Code sign-in if it is known to predate every job in the guest, or else b""."""
    if (path := sign_in_path(deployment.files, machine.name)).exists():
        return path.read_bytes()
    # No sign-in is saved here, yet another computer or an older agentvm may have queued a job, so ask the guest.
    admin = deployment.connect(machine, ADMIN)
    result = keyring.run_in_guest(admin, ["sh", "-c", f'[ -e "{_JOBS_DIRECTORY}" ] || echo unused'])
    had_no_job = checked_output(admin, result).strip() == b"unused"
    return _run_seal_script(deployment, machine, "seal", "sign-in") if had_no_job else b""


def _sealed_files(deployment: Deployment, machine: Machine) -> dict[str, Path]:
    keys = record.sealed_keys_path(deployment.files, machine.name)
    return {"keys": keys, "sign-in": keys.with_suffix(".sign-in")}


def _restore(deployment: Deployment, machine: Machine) -> None:
    for what, path in _sealed_files(deployment, machine).items():
        if not path.exists():
            continue
        answer = _run_seal_script(deployment, machine, "restore", what, path.read_bytes()).strip()
        if answer == b"foreign":
            progress.say(f"{machine.name} cannot open its sealed {what}, and goes on without.")
        elif answer != b"restored":
            raise bad_reply(deployment.ssh(machine, DEV))
        path.unlink()


def _run_seal_script(deployment: Deployment, machine: Machine, action: str, what: str, stdin: bytes = b"") -> bytes:
    guest = deployment.connect(machine, DEV)
    aliases = [key.alias for key in record.read(deployment.files, machine.name).in_use if what == "keys"]
    command = ["python3", "-I", "-S", "-c", (data.CLOUD_INIT / "keys/keepsake.py").read_text(), action, what, *aliases]
    return checked_output(guest, keyring.run_in_guest(guest, command, stdin))

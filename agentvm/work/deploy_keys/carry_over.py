"""Carrying a guest's sign-in and deploy keys across a rollback to `base`.

The guest seals them with a secret that `base` has too, so the workstation holds bytes that it cannot read.
A job can replace the sign-in, at once or through something that it leaves behind. So the one that is carried is the
one that the guest had before its first job.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentvm import data, files, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.sign_in import sign_in_path
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.guest.ssh.transport import answer_of, nonsense
from agentvm.spec import Machine
from agentvm.work.deploy_keys import keyring, lost, record

_JOBS = "/var/lib/agentvm-jobs"  # Root makes it for the first job, and nothing of ours removes it.


@contextmanager
def kept(deployment: Deployment, machine: Machine) -> Iterator[None]:
    """Goes around the rollback. If that fails or is killed, the sealed bytes wait for `resume` or the next call."""
    keys, sign_in = _waiting(deployment, machine).values()
    try:
        _restore(deployment, machine)
        if sealed := _ask(deployment, machine, "seal", "keys"):
            files.write(keys, sealed, 0o600)
        if sealed := _owners_sign_in(deployment, machine):
            files.write(sign_in, sealed, 0o600)
        elif _ask(deployment, machine, "seal", "sign-in"):
            progress.say(
                f"{machine.name}'s sign-in is not kept, as a job could have made it. Sign in again afterwards."
            )
    except AgentvmError as error:
        sealed_earlier = keys.exists() or sign_in.exists()
        outcome = "Those sealed earlier will be put back" if sealed_earlier else "Any that it has will be lost"
        progress.say(f"{machine.name} cannot seal its sign-in and deploy keys: {error.cause}. {outcome}.")
    yield
    _restore(deployment, machine)
    _settle_keys(deployment, machine)


def resume(deployment: Deployment, machine: Machine) -> None:
    """Finish what an interrupted `kept` began. Without one, the guest is not even called."""
    if any(map(Path.exists, _waiting(deployment, machine).values())):
        _restore(deployment, machine)
        _settle_keys(deployment, machine)


def set_aside_sign_in(deployment: Deployment, machine: Machine) -> None:
    """Call this before a job is queued. It calls the guest only before its first."""
    if not (path := sign_in_path(deployment.files, machine.name)).exists():
        files.write(path, _owners_sign_in(deployment, machine), 0o600)


def _owners_sign_in(deployment: Deployment, machine: Machine) -> bytes:
    """Return it sealed, or nothing if there is none that is known to be older than every job."""
    if (path := sign_in_path(deployment.files, machine.name)).exists():
        return path.read_bytes()
    # Another computer may have sent a job, or an earlier release.
    admin = deployment.connect(machine, ADMIN)
    if answer_of(admin, keyring.ask(admin, ["sh", "-c", f'[ -e "{_JOBS}" ] || echo unused'])).strip() != b"unused":
        return b""
    return _ask(deployment, machine, "seal", "sign-in")


def _waiting(deployment: Deployment, machine: Machine) -> dict[str, Path]:
    keys = record.sealed_path(deployment.files, machine.name)
    return {"keys": keys, "sign-in": keys.with_suffix(".sign-in")}


def _restore(deployment: Deployment, machine: Machine) -> None:
    for what, path in _waiting(deployment, machine).items():
        if not path.exists():
            continue
        answer = _ask(deployment, machine, "restore", what, path.read_bytes()).strip()
        if answer == b"foreign":
            progress.say(f"{machine.name} cannot open its sealed {what}, and goes on without.")
        elif answer != b"restored":
            raise nonsense(deployment.ssh(machine, DEV))
        path.unlink()


def _settle_keys(deployment: Deployment, machine: Machine) -> None:
    for line in lost(deployment, machine):
        progress.say(f"{machine.name} has lost a key. {line}")


def _ask(deployment: Deployment, machine: Machine, order: str, what: str, stdin: bytes = b"") -> bytes:
    guest = deployment.connect(machine, DEV)
    aliases = [key.alias for key in record.read(deployment.files, machine.name).in_use if what == "keys"]
    command = ["python3", "-I", "-S", "-c", (data.CLOUD_INIT / "keys/keepsake.py").read_text(), order, what, *aliases]
    return answer_of(guest, keyring.ask(guest, command, stdin))

"""Carrying a guest's sign-in and deploy keys across a rollback to `base`.

The guest seals them with a secret that `base` has too, so the workstation holds bytes that it cannot read.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from agentvm import data, files, progress
from agentvm.errors import AgentvmError
from agentvm.guest.deploy_keys import keyring, lost, record
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import DEV
from agentvm.guest.transport import answer_of, nonsense
from agentvm.spec import Machine


@contextmanager
def kept(deployment: Deployment, machine: Machine) -> Iterator[None]:
    """Goes around the rollback. If that fails or is killed, the sealed bytes wait for `resume` or the next call."""
    path = record.sealed_path(deployment.files, machine.name)
    try:
        _restore(deployment, machine)
        if sealed := _ask(deployment, machine, "seal"):
            files.write(path, sealed, 0o600)
    except AgentvmError as error:
        outcome = "Those sealed earlier will be put back" if path.exists() else "Any that it has will be lost"
        progress.say(f"{machine.name} cannot seal its sign-in and deploy keys: {error.cause}. {outcome}.")
    yield
    _restore(deployment, machine)
    _settle_keys(deployment, machine)


def resume(deployment: Deployment, machine: Machine) -> None:
    """Finish what an interrupted `kept` began. Without one, the guest is not even called."""
    if record.sealed_path(deployment.files, machine.name).exists():
        _restore(deployment, machine)
        _settle_keys(deployment, machine)


def _restore(deployment: Deployment, machine: Machine) -> None:
    path = record.sealed_path(deployment.files, machine.name)
    if not path.exists():
        return
    answer = _ask(deployment, machine, "restore", path.read_bytes()).strip()
    if answer == b"foreign":
        progress.say(f"{machine.name} cannot open the sign-in and deploy keys that were sealed, so they are lost.")
    elif answer != b"restored":
        raise nonsense(deployment.ssh(machine, DEV))
    path.unlink()


def _settle_keys(deployment: Deployment, machine: Machine) -> None:
    for line in lost(deployment, machine):
        progress.say(f"{machine.name} has lost a key. {line}")


def _ask(deployment: Deployment, machine: Machine, order: str, stdin: bytes = b"") -> bytes:
    guest = deployment.connect(machine, DEV)
    aliases = [key.alias for key in record.read(deployment.files, machine.name).in_use]
    command = ["python3", "-I", "-S", "-c", (data.CLOUD_INIT / "keys/keepsake.py").read_text(), order, *aliases]
    return answer_of(guest, keyring.ask(guest, command, stdin))

"""Setting, listing and removing a stack's secrets."""

import difflib
import subprocess
import sys
from dataclasses import dataclass

import typer

from agentvm.engine import secret_store
from agentvm.engine.binary import find_pulumi
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.guest.deployment import Deployment
from agentvm.operations import consent, lock, setup
from agentvm.operations.all_stacks import Stacks
from agentvm.spec import secret_uses, secrets
from agentvm.spec.values import BadValueError

_READ_LIMIT = secrets.MAX_VALUE_BYTES + len("\r\n") + 1


@dataclass(frozen=True)
class Secret:
    name: str
    is_set: bool
    used_by: list[str]


def list_secrets(deployment: Deployment) -> list[Secret]:
    """Return the secrets that are set, and those that the stack uses without having them."""
    stored, uses = secret_store.names(deployment.files), list(secret_uses.uses(deployment.stack))
    names = sorted({*stored, *(use.secret for use in uses)})
    return [Secret(name, name in stored, [use.key for use in uses if use.secret == name]) for name in names]


def store(deployment: Deployment, name: str, command: str | None) -> Secret:
    """Set a secret to a shell command's output, or else to what the user types or pipes in."""
    name, value = _read_value(deployment, name, command)
    return _write(deployment, name, value)


def store_in_all(stacks: Stacks, name: str, command: str | None) -> dict[str, Secret]:
    """Read a secret once, and store it in each stack. Return it by stack. A stack that fails is skipped."""
    stored: dict[str, Secret] = {}
    value = None
    for stack, deployment in stacks.remaining.items():
        if value is None:
            name, value = _read_value(deployment, name, command)
        try:
            stored[stack] = _write(deployment, name, value)
        except AgentvmError as error:
            stacks.skip(stack, error)
    return stored


def _read_value(deployment: Deployment, name: str, command: str | None) -> tuple[str, str]:
    name = _parse_name(deployment, name)
    used_by = [use.key for use in secret_uses.uses(deployment.stack) if use.secret == name]
    is_api_key = name in secrets.API_KEYS and all(map(secrets.is_api_key_use, used_by))
    value = secrets.checked_value(name, _ask(name) if command is None else _output_of(command), is_api_key=is_api_key)
    return name, value


def _write(deployment: Deployment, name: str, value: str) -> Secret:
    if not find_pulumi():
        setup.install_pulumi()
    with lock.command_lock(deployment.files):
        secret_store.write(deployment.engine(), name, value)
    return _find(deployment, name)


def remove(deployment: Deployment, name: str) -> Secret:
    name = _parse_name(deployment, name)
    if name not in (stored := secret_store.names(deployment.files)):
        near = difflib.get_close_matches(name, stored, n=1)
        raise InputError(
            f"there is no secret {name}", f"did you mean {near[0]}?" if near else "see `agentvm secret list`"
        )
    used_by = _find(deployment, name).used_by
    with lock.command_lock(deployment.files):
        secret_store.remove(deployment.files, name)
    return Secret(name, False, used_by)


def _find(deployment: Deployment, name: str) -> Secret:
    return next(secret for secret in list_secrets(deployment) if secret.name == name)


def _parse_name(deployment: Deployment, name: str) -> str:
    """Return the secret's name. An API key that the stack needs may be given in capitals, as its variable is."""
    known = {secret.name: secret.used_by for secret in list_secrets(deployment)}
    is_needed_key = name not in known and any(map(secrets.is_api_key_use, known.get(name.lower(), ())))
    try:
        return name.lower() if is_needed_key or name.lower() in secrets.RESERVED else secrets.read_name(name)
    except BadValueError as error:
        raise InputError(f"NAME: {error.cause}", error.fix) from None


def _ask(name: str) -> str:
    if not consent.has_terminal():
        return _as_text(sys.stdin.buffer.read(_READ_LIMIT))
    return str(typer.prompt(f"Value of {name} (one line, not shown)", hide_input=True, err=True))


def _output_of(command: str) -> str:
    # The command keeps the terminal for its input and its errors, since a password manager may ask to be unlocked.
    with subprocess.Popen(["/bin/sh", "-c", command], stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read(_READ_LIMIT)
    if child.returncode and len(output) < _READ_LIMIT:
        raise FailedError(
            f"--command exited with status {child.returncode}, so nothing was stored", "correct it, and try again"
        )
    return _as_text(output)


def _as_text(content: bytes) -> str:
    """Decode a value, without the line end that `echo` and most commands add."""
    if len(content) >= _READ_LIMIT:
        raise InputError(f"the value is larger than {secrets.MAX_VALUE_BYTES // 1024} KiB", "send only the secret")
    return content.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")

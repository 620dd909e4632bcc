"""Pulumi's passphrases: where one comes from, and reading what it encrypted without starting Pulumi."""

import hashlib
import os
from base64 import b64decode
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from agentvm.errors import InputError
from agentvm.project.layout import Project, StackFiles
from agentvm.spec.document import read_yaml

VARIABLE = "PULUMI_CONFIG_PASSPHRASE"
FILE_VARIABLE = "PULUMI_CONFIG_PASSPHRASE_FILE"

_ROUNDS = 1_000_000


@dataclass(frozen=True)
class Passphrase:
    source: str  # A variable's name, or a file's path.
    value: bytes = field(repr=False)

    @property
    def digest(self) -> str:
        """To be stored only of a passphrase that agentvm made, which nobody could guess."""
        return hashlib.sha256(self.value).hexdigest()

    def opens(self, salt: str) -> bool:
        """Pulumi's salt ends with a word that it encrypted for this purpose."""
        return decrypt(salt.split(":", 2)[-1], salt, self.value) is not None


def given(project: Project) -> Passphrase | None:
    """Return the shell's, by Pulumi's own rule."""
    if (value := os.environb.get(VARIABLE.encode())) is not None:
        return Passphrase(VARIABLE, value)
    if not (name := os.environ.get(FILE_VARIABLE)):
        return None
    try:
        return Passphrase(FILE_VARIABLE, (project.root / name).read_bytes().strip())
    except OSError as error:
        raise InputError(f"{FILE_VARIABLE}: {name}: {error.strerror}", "correct it, or unset it") from None


def own(project: Project) -> Passphrase | None:
    """Return the one that agentvm made for this project."""
    path = project.private("passphrase")
    return Passphrase(str(path), path.read_bytes().strip()) if path.exists() else None


def salt_of(stack: StackFiles) -> str | None:
    """A stack has none until it is made, nor where a cloud service holds its key."""
    salt = document_of(stack).get("encryptionsalt")
    return str(salt) if salt else None


def document_of(stack: StackFiles) -> dict[str, Any]:
    try:
        document = read_yaml(stack.file.read_bytes())
    except InputError as error:
        raise InputError(f"{stack.file.name}: {error.cause}", error.fix) from None
    return document if isinstance(document, dict) else {}


def refuse_empty(stack: StackFiles) -> None:
    """For whatever is about to encrypt a secret, or to settle the key of all that are to come."""
    if not (found := given(stack.project)) or found.value:
        return
    cause = f"the passphrase in {found.source} is empty, so anybody could read the secrets in {stack.file.name}"
    if not (stack.file.exists() and (salt := salt_of(stack)) and found.opens(salt)):
        raise InputError(cause, f"run `unset {found.source}`, and agentvm makes a passphrase; or set a real one")
    raise InputError(
        cause,
        f"run `pulumi stack change-secrets-provider passphrase`, set {found.source} to the new one, and run "
        "`agentvm rebind --passphrase`; replace the secrets that have been in git",
    )


def decrypt(secure: str, encryption_salt: str, passphrase: bytes) -> str | None:
    """None unless it is version 1 of the format, and this is its passphrase: the cipher tells a wrong one."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    match secure.split(":"), encryption_salt.split(":"):
        case ["v1", nonce, sealed], ["v1", salt, *_]:
            try:
                return AESGCM(_key(passphrase, salt)).decrypt(b64decode(nonce), b64decode(sealed), None).decode()
            except (InvalidTag, ValueError):
                return None
    return None


@cache
def _key(passphrase: bytes, salt: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", passphrase, b64decode(salt), _ROUNDS)

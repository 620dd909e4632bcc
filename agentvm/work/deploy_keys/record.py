"""The workstation's record of a guest's deploy keys. A key stays in it until the user confirms its revocation."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from filelock import FileLock
from pydantic import BaseModel

from agentvm import files, formats
from agentvm.project import StackFiles
from agentvm.spec.work import RepoUrl

_DIRECTORY = "deploy-keys"


class DeployKey(BaseModel):
    alias: str  # A unique name for the key's file in the guest, and for the SSH Host block that uses it.
    name: str  # The clone's directory name in ~/work.
    url: str
    public: str
    fingerprint: str
    host_keys: list[str]
    in_use: bool = True  # False once the key has been withdrawn or lost, and should be revoked.

    @property
    def repository(self) -> RepoUrl:
        return RepoUrl.parse(self.url)

    @property
    def port(self) -> int:
        return ssh_port(self.repository)


class KeyRecord(BaseModel):
    version: Literal[1] = 1
    keys: list[DeployKey] = []

    @property
    def in_use(self) -> list[DeployKey]:
        return [key for key in self.keys if key.in_use]


def read(stack: StackFiles, guest: str) -> KeyRecord:
    if not (path := _path(stack, guest)).exists():
        return KeyRecord()
    return formats.load(path, KeyRecord.model_validate_json, "revoke the keys in it, and delete it")


@contextmanager
def editing(stack: StackFiles, guest: str) -> Iterator[KeyRecord]:
    """Yield the guest's record under a lock, and save it unless the block raises."""
    path = _path(stack, guest)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        yield (record := read(stack, guest))
        files.write(path, record.model_dump_json(indent=2))


def guests(stack: StackFiles) -> list[str]:
    """List the guests that have a record, including guests that are no longer in the stack."""
    return sorted(path.stem for path in stack.private(_DIRECTORY).glob("*.json"))


def sealed_keys_path(stack: StackFiles, guest: str) -> Path:
    """Return the file that holds a guest's encrypted deploy keys while the guest is being rolled back."""
    return stack.private("keepsakes", guest)


def ssh_port(url: RepoUrl) -> int:
    return url.port if url.port and url.scheme == "ssh" else 22


def public_key(text: str) -> str | None:
    """Parse an SSH public key and serialize it again, dropping all other text. Return None if it is not a key."""
    try:
        key = serialization.load_ssh_public_key(" ".join(text.split()[:2]).encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def fingerprint(public: str) -> str:
    digest = hashlib.sha256(base64.b64decode(public.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _path(stack: StackFiles, guest: str) -> Path:
    return stack.private(_DIRECTORY, f"{guest}.json")

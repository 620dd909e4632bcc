"""The workstation's record of a guest's deploy keys. A key stays in it until the user says that it is revoked."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.errors import InputError
from agentvm.project import StackFiles
from agentvm.spec.work import RepoUrl

_DIRECTORY = "deploy-keys"


class DeployKey(BaseModel):
    alias: str  # Names its file in the guest, and the SSH host that uses it. No two keys share one.
    name: str  # Of the clone, in ~/work.
    url: str
    public: str
    fingerprint: str
    host_keys: list[str]
    in_use: bool = True  # Otherwise it is to be revoked.

    @property
    def repository(self) -> RepoUrl:
        return RepoUrl.parse(self.url)

    @property
    def port(self) -> int:
        return ssh_port(self.repository)


class Record(BaseModel):
    version: Literal[1] = 1
    keys: list[DeployKey] = []

    @property
    def in_use(self) -> list[DeployKey]:
        return [key for key in self.keys if key.in_use]


def read(stack: StackFiles, guest: str) -> Record:
    path = _path(stack, guest)
    try:
        return Record.model_validate_json(formats.read(path)) if path.exists() else Record()
    except ValidationError:
        raise InputError(f"{path} is damaged", "revoke the keys in it, and delete it") from None


@contextmanager
def editing(stack: StackFiles, guest: str) -> Iterator[Record]:
    """Nothing is written if the block fails."""
    path = _path(stack, guest)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        yield (record := read(stack, guest))
        files.write(path, record.model_dump_json(indent=2))


def guests(stack: StackFiles) -> list[str]:
    """Those that have left the stack too."""
    return sorted(path.stem for path in stack.private(_DIRECTORY).glob("*.json"))


def sealed_path(stack: StackFiles, guest: str) -> Path:
    """Exists from when a guest seals its sign-in and keys until it has them back."""
    return stack.private("keepsakes", guest)


def ssh_port(url: RepoUrl) -> int:
    return url.port if url.port and url.scheme == "ssh" else 22


def public_key(text: str) -> str | None:
    """Spelled anew from its numbers, so that nothing else in the text survives. None if it is no key."""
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

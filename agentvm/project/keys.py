"""A stack's identity: its owner tag and its SSH keys. They are files, and never enter Pulumi's state."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from agentvm import files
from agentvm.errors import InputError
from agentvm.project.layout import StackFiles


@dataclass(frozen=True)
class KeyPair:
    private: str
    public: str

    @classmethod
    def generate(cls) -> "KeyPair":
        key = Ed25519PrivateKey.generate()
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        return cls.parse(pem.decode())

    @classmethod
    def parse(cls, private: str) -> "KeyPair":
        public = serialization.load_ssh_private_key(private.encode(), None).public_key()
        line = public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return cls(private, line.decode())


class Identity:
    """Made on first use."""

    def __init__(self, stack: StackFiles) -> None:
        self._directory = stack.private("identity")
        self.login_key_file = self._directory / "login"
        if not self._directory.exists():
            with self._lock():
                self._create()

    @property
    def owner(self) -> str:
        """Random, so that it marks this stack's things even beside a stack of the same name."""
        return self._read(self._directory / "owner").strip()

    def login_key(self) -> KeyPair:
        return self._key(self.login_key_file)

    def host_key(self, guest: str) -> KeyPair:
        """A guest's lasting host key. It goes with the name, so a rebuilt guest draws no warning."""
        path = self._directory / "hosts" / guest
        with self._lock():
            if not path.exists():
                files.write(path, KeyPair.generate().private, 0o600)
        return self._key(path)

    def _create(self) -> None:
        if not self._directory.exists():
            with files.new_directory(self._directory) as draft:
                files.write(draft / "owner", secrets.token_hex(5) + "\n")
                files.write(draft / self.login_key_file.name, KeyPair.generate().private, 0o600)

    def _lock(self) -> FileLock:
        self._directory.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._directory.with_suffix(".lock"))

    def _key(self, path: Path) -> KeyPair:
        try:
            return KeyPair.parse(self._read(path))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged, or has a passphrase", "restore it from a backup") from None

    def _read(self, path: Path) -> str:
        if not path.exists():
            raise InputError(f"{path} is missing, and the guests trust no other", "restore it from a backup")
        return path.read_text()

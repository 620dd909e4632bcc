"""OpenSSH's configuration for one connection: the stack's key, a pinned host key, and nothing of the user's own."""

import hashlib
import os
import shlex
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agentvm import data, files, templates
from agentvm.errors import FailedError
from agentvm.guest.ssh import authorized_keys
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine

CARRIED = "AGENTVM_ENV_"  # Variables with this prefix travel inside the connection.


@dataclass(frozen=True)
class SshConfig:
    stack: StackFiles
    machine: Machine
    user: str
    purpose: str
    seed_key: str | None
    crosses_network: bool

    @property
    def path(self) -> Path:
        name = ".".join(filter(None, [self.machine.name, self.user, self.purpose, "config"]))
        return self.stack.private("ssh", name)

    def socket(self) -> Path:
        """Of the shared connection. A socket's path can have about 100 bytes, which rules out the project."""
        directory = Path(f"/tmp/agentvm-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        found = directory.lstat()
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise FailedError(f"{directory} is not private to you", "remove it")
        return directory / hashlib.sha256(bytes(self.path)).hexdigest()[:20]

    def write(self, proxy: Sequence[str]) -> None:
        _renew(self.path, self.stanza(self.machine.name, proxy, self.socket()), 0o600)

    def stanza(self, name: str, proxy: Sequence[str], control: Path | None = None) -> str:
        """This machine's part of a configuration. The files that it names are written."""
        alias = self.machine.name
        Identity(self.stack).login_key()  # This names a damaged key. To ssh it would be one that the guest refuses.
        host_keys = [*authorized_keys.host_keys(self.stack, alias), *filter(None, [self.seed_key])]
        for path, text in (certificates := authorized_keys.certificates(self.stack)).items():
            _renew(path, text, 0o600)
        known_hosts = self.path.with_suffix(".known_hosts")
        _renew(known_hosts, "".join(f"{alias} {key}\n" for key in host_keys), 0o644)
        return templates.render(
            data.CLOUD_INIT / "ssh_config.j2",
            name=name,
            alias=alias,
            address=self.machine.address,
            user=self.user,
            carried=CARRIED,
            crosses_network=self.crosses_network,
            identity=_quoted(Identity(self.stack).login_key_file),
            certificates=map(_quoted, certificates),
            known_hosts=_quoted(known_hosts),
            control=_quoted(control) if control else "none",
            proxy=shlex.join(proxy).replace("%", "%%") or "none",
        )


def _renew(path: Path, text: str, mode: int) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        files.write(path, text, mode)


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

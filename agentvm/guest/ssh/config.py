"""Writes OpenSSH's configuration for one connection, with the stack's key, pinned host keys and no user settings."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agentvm import data, files, templates
from agentvm.guest.ssh import authorized_keys, sockets
from agentvm.guest.ssh.client import ENV_PREFIX
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine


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
        """Return the control socket's path."""
        return sockets.directory() / hashlib.sha256(bytes(self.path)).hexdigest()[:20]

    def write(self, proxy: Sequence[str]) -> None:
        _write_if_changed(self.path, self.stanza(self.machine.name, proxy, self.socket()), 0o600)

    def stanza(self, name: str, proxy: Sequence[str], control: Path | None = None) -> str:
        """Return this machine's Host block, after writing the known_hosts and certificate files that it refers to."""
        alias = self.machine.name
        Identity(self.stack).login_key()  # Raises for a damaged key, which ssh would report as a refused login.
        host_keys = [*authorized_keys.host_keys(self.stack, alias), *filter(None, [self.seed_key])]
        for path, text in (certificates := authorized_keys.certificates(self.stack)).items():
            _write_if_changed(path, text, 0o600)
        known_hosts = self.path.with_suffix(".known_hosts")
        _write_if_changed(known_hosts, "".join(f"{alias} {key}\n" for key in host_keys), 0o644)
        return templates.render(
            data.CLOUD_INIT / "ssh_config.j2",
            name=name,
            alias=alias,
            address=self.machine.address,
            user=self.user,
            carried=ENV_PREFIX,
            crosses_network=self.crosses_network,
            identity=_quote_path(Identity(self.stack).login_key_file),
            certificates=map(_quote_path, certificates),
            known_hosts=_quote_path(known_hosts),
            control=_quote_path(control) if control else "none",
            proxy=shlex.join(proxy).replace("%", "%%") or "none",
        )


def _write_if_changed(path: Path, text: str, mode: int) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        files.write(path, text, mode)


def _quote_path(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def host_alias(stack: StackFiles, guest: str) -> str:
    """Return the name by which `ssh` and editors reach a guest, through the file that `agentvm ssh-config` writes."""
    return re.sub(r"[^a-z0-9.-]", "-", f"{guest}.{stack.name}.{stack.project.root.name}".lower())

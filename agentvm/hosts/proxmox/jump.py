"""The SSH jump host of `network.jump`. We log in to it with the user's SSH settings, only to forward a connection."""

import re
from ipaddress import IPv4Address

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.text import tail

_CONNECT_TIMEOUT = 7
_PROBE_TIMEOUT = _CONNECT_TIMEOUT + 3
_FORWARDING_FAILED = re.compile(rb"open failed|forwarding (request )?failed")


class Jump:
    def __init__(self, text: str) -> None:
        self._text = text
        self._destination, _, self._port = text.partition(":")

    def __str__(self) -> str:
        return self._text

    @property
    def address(self) -> IPv4Address | None:
        """Return the jump host's IP address, or None if it is given by name."""
        try:
            return IPv4Address(self._destination.rpartition("@")[2])
        except ValueError:
            return None

    def command(self, address: IPv4Address | str, port: int = 22) -> list[str]:
        # BatchMode turns prompts off: this also runs under Pulumi and in background SSH connections, with no terminal.
        settings = ("ForwardAgent=no", "ForwardX11=no", "BatchMode=yes", f"ConnectTimeout={_CONNECT_TIMEOUT}")
        options = [*(f"-o{setting}" for setting in settings), *(["-p", self._port] if self._port else [])]
        return ["ssh", *options, "-W", f"{address}:{port}", "--", self._destination]

    def reaches(self, address: IPv4Address | str, port: int = 22) -> bool | None:
        """Return whether the jump host reaches the address, or None on a timeout. Raise if it denies us access."""
        command = self.command(address, port)
        try:
            result = process.run([command[0], "-oLogLevel=INFO", *command[1:]], check=False, timeout=_PROBE_TIMEOUT)
        except UnreachableError:
            return None
        if result.stdout or not result.returncode:
            return True
        if b"administratively prohibited" in result.stderr:
            raise UnreachableError(
                f"the jump host {self} will not forward to {address}",
                "allow that with AllowTcpForwarding and PermitOpen in its sshd_config",
            )
        if _FORWARDING_FAILED.search(result.stderr):
            return False
        login = " ".join(["ssh", *(["-p", self._port] if self._port else []), self._destination])
        raise UnreachableError(
            f"the jump host {self} does not let this computer in: {tail(result.stderr) or 'no reply'}",
            f"make `{login}` work without a question: accept its host key once, and put your key in an agent",
        )

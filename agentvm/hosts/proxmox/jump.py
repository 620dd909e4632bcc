"""`network.jump`. The user's own SSH set-up applies to that host, which only carries our connection, unopened."""

import re
from ipaddress import IPv4Address

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.text import tail

_CONNECT = 7
_PATIENCE = _CONNECT + 3
_ONWARD = re.compile(rb"open failed|forwarding (request )?failed")


class Jump:
    def __init__(self, spelled: str) -> None:
        self._spelled = spelled
        self._destination, _, self._port = spelled.partition(":")

    def __str__(self) -> str:
        return self._spelled

    @property
    def address(self) -> IPv4Address | None:
        """Where it is named by one."""
        try:
            return IPv4Address(self._destination.rpartition("@")[2])
        except ValueError:
            return None

    def command(self, address: IPv4Address | str, port: int = 22) -> list[str]:
        # Nobody could answer a question: Pulumi and the shared connections have no terminal.
        settings = ("ForwardAgent=no", "ForwardX11=no", "BatchMode=yes", f"ConnectTimeout={_CONNECT}")
        options = [*(f"-o{setting}" for setting in settings), *(["-p", self._port] if self._port else [])]
        return ["ssh", *options, "-W", f"{address}:{port}", "--", self._destination]

    def reaches(self, address: IPv4Address | str, port: int = 22) -> bool | None:
        """None where neither a yes nor a no came in time. Raises if the jump host itself is the trouble."""
        command = self.command(address, port)
        try:
            result = process.run([command[0], "-oLogLevel=INFO", *command[1:]], check=False, timeout=_PATIENCE)
        except UnreachableError:
            return None
        if result.stdout or not result.returncode:
            return True
        if b"administratively prohibited" in result.stderr:
            raise UnreachableError(
                f"the jump host {self} will not forward to {address}",
                "allow that with AllowTcpForwarding and PermitOpen in its sshd_config",
            )
        if _ONWARD.search(result.stderr):
            return False
        login = " ".join(["ssh", *(["-p", self._port] if self._port else []), self._destination])
        raise UnreachableError(
            f"the jump host {self} does not let this computer in: {tail(result.stderr) or 'no reply'}",
            f"make `{login}` work without a question: accept its host key once, and put your key in an agent",
        )

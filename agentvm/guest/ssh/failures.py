"""What a failed login means, and what to do about it."""

from dataclasses import dataclass

from agentvm.errors import UnreachableError
from agentvm.hosts import Host
from agentvm.hosts.host import Obstacle
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.text import tail

_DENIED = b"Permission denied"
_UNKNOWN_KEY = b"Host key verification failed"


@dataclass(frozen=True)
class FailedLogin:
    stack: StackFiles
    host: Host
    machine: Machine
    said: bytes  # By ssh, on its standard error.

    @property
    def is_final(self) -> bool:
        """Whether the same would come of waiting for a boot to end."""
        return any(words in self.said for words in (_UNKNOWN_KEY, b"Bad configuration", b"bad permissions"))

    def obstacle(self) -> Obstacle | None:
        """None can be in the way of a machine that has answered, or whose gateway has. Looking may take seconds."""
        answered = self.is_final or _DENIED in self.said
        if self.machine.gateway or answered or not self.host.sharing:
            return None
        return self.host.sharing.ssh_obstacle(self.machine)

    def error(self, obstacle: Obstacle | None) -> UnreachableError:
        name = self.machine.name
        silent = f"{name} does not answer SSH at {self.machine.address}"
        if obstacle:
            return UnreachableError(f"{silent}: {obstacle.cause}", obstacle.fix)
        roster, hint = f"stacks/{self.stack.roster_file.name}", self.host.vm(self.machine).console_hint()
        if self.stack.joined and _DENIED in self.said:
            return UnreachableError(
                f"{name} does not take this computer's key",
                f"push {roster}, pull it on the computer that made the stack, and run `agentvm up` there",
            )
        if _UNKNOWN_KEY in self.said and self.stack.roster_file.exists():
            hint = f"if another computer has made it anew, pull {roster}; otherwise {hint}"
        elif not self.machine.gateway and self.host.sharing:
            hint = f"if network.workstations has changed, run `agentvm workstation add`; otherwise {hint}"
        return UnreachableError(f"{silent}: {tail(self.said) or 'no reply'}", hint)

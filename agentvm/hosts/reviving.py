"""For a host whose machines can be left running and unable to work, with nobody but agentvm to see to it."""

from typing import Protocol, runtime_checkable

from agentvm.spec import Machine


@runtime_checkable
class Reviving(Protocol):
    def thaw(self, machine: Machine) -> None:
        """If a snapshot that was killed left its file system frozen. Otherwise this costs next to nothing."""

    def resume(self, machine: Machine) -> bool:
        """Whether a full disk had paused it. Raises if the disk is still full."""

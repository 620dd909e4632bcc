"""What agentvm needs from the program that runs a user's services."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

FALLBACK = "or keep `agentvm runs watch` running yourself, in tmux for example"


class Manager(Protocol):
    file: Path  # The service's definition.

    def install(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Start the service now and at each login. If it cannot be started, leave no definition behind."""

    def uninstall(self) -> None:
        """Stop the service, and delete its definition."""

    def advice(self) -> list[str]:
        """Return sentences that say where the service's output goes, and when it runs."""

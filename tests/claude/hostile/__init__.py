"""One hostile repository, to be run with the real Claude Code under each of the workstation's layers."""

from tests.claude.hostile.repository import ATTEMPTS, HostileRepository

__all__ = ["ATTEMPTS", "HostileRepository"]

"""A machine that exists, and may be running, but not where or as the stack left it."""

from typing import Literal

from agentvm.errors import FailedError

Displacement = Literal["migrated", "untagged"]


class DisplacedError(FailedError):
    """Nothing is done to such a machine, and nothing on it counts as lost."""

    def __init__(self, state: Displacement, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.state = state

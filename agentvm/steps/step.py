"""A step of our own, which Pulumi runs as a resource. Steps are plain Python and know nothing of Pulumi."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from agentvm import hosts
from agentvm.project import Project, StackFiles
from agentvm.spec import HostSpec

Outputs = dict[str, Any]

DRIFT = "drift"  # The output in which a refresh leaves a `Drift`'s reason.


@dataclass(frozen=True)
class Drift:
    """The step has to be applied again."""

    reason: str


@dataclass(frozen=True)
class Gone:
    """What the step made no longer exists."""


class Step(BaseModel, ABC):
    """Its fields are the resource's inputs.

    Pulumi's state stores each step's `kind` and inputs, and a refresh or a destroy has nothing else to go by. So a
    class may be renamed, but its `kind` never changes, and a new field needs a default.
    """

    kind: ClassVar[str]
    replace_on: ClassVar[tuple[str, ...]] = ()
    output_names: ClassVar[tuple[str, ...]] = ()

    stack: str
    on: HostSpec
    token: str | None = Field(None, repr=False)

    @abstractmethod
    def apply(self, before: Outputs | None) -> Outputs:
        """Create (`before` is None) or update. Must be safe to repeat after an interruption."""

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        return None

    def remove(self, outputs: Outputs) -> None:
        return

    @classmethod
    def check_change(cls, old: Outputs, new: Outputs) -> None:
        """Refuse, in the preview, a change that cannot be made. Inputs may still be unknown."""
        return

    @cached_property
    def files(self) -> StackFiles:
        return StackFiles(Project.around(Path.cwd()), self.stack)

    @cached_property
    def host(self) -> hosts.Host:
        return hosts.connect(self.files, self.on, self.token)

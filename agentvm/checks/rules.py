"""The rules between a guest and the world, for the checks that no packet can settle."""

from collections.abc import Callable
from functools import cached_property

import pytest

from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.evidence import NoEvidenceError
from agentvm.spec import Machine


class Rules:
    """They count only if they are the declared ones, are in force, keep the promises, and mean what we take them to."""

    def __init__(
        self, deployment: Deployment, machine: Machine, no_evidence: Callable[[], AgentvmError | None]
    ) -> None:
        self._deployment, self._machine, self._no_evidence = deployment, machine, no_evidence

    def faults(self) -> list[str]:
        if not self._faults and self._unmodelled:
            pytest.skip(self._unmodelled)
        return self._faults

    def breaches(self) -> list[str]:
        return self._breaches or self.faults()

    @cached_property
    def _faults(self) -> list[str]:
        if (faults := self._deployment.faults(self._machine)) or not (error := self._no_evidence()):
            return faults
        if not isinstance(error, NoEvidenceError):
            pytest.skip(error.cause)
        return [error.cause]

    @cached_property
    def _breaches(self) -> list[str]:
        return self._deployment.breaches(self._machine)

    @cached_property
    def _unmodelled(self) -> str | None:
        return self._deployment.vm(self._machine).read_firewall().unmodelled

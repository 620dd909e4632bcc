"""Checks of the firewall rules stored on the host, for the cases that cannot be decided by sending packets."""

from collections.abc import Callable
from functools import cached_property

import pytest

from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.evidence import NoEvidenceError
from agentvm.spec import Machine


class Rules:
    """One guest's firewall rules. To pass, they must match the stack, be in force, and allow no forbidden traffic."""

    def __init__(
        self, deployment: Deployment, machine: Machine, evidence_error: Callable[[], AgentvmError | None]
    ) -> None:
        self._deployment, self._machine, self._evidence_error = deployment, machine, evidence_error

    def faults(self) -> list[str]:
        """List how the rules differ from the stack's. If they match but the host may apply them unusually, skip."""
        if not self._faults and self._why_model_may_not_apply:
            pytest.skip(self._why_model_may_not_apply)
        return self._faults

    def breaches(self) -> list[str]:
        return self._breaches or self.faults()

    @cached_property
    def _faults(self) -> list[str]:
        if faults := self._deployment.faults(self._machine):
            return faults
        error = self._evidence_error()
        if error and not isinstance(error, NoEvidenceError):
            pytest.skip(error.cause)
        return [error.cause] if error else []

    @cached_property
    def _breaches(self) -> list[str]:
        return self._deployment.breaches(self._machine)

    @cached_property
    def _why_model_may_not_apply(self) -> str | None:
        return self._deployment.vm(self._machine).read_firewall().unmodelled

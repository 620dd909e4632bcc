"""The rules between a guest and the world, for the checks that no packet can settle."""

from collections.abc import Callable
from functools import cached_property

import pytest

from agentvm.guest.deployment import Deployment
from agentvm.spec import Machine


class Rules:
    """They count only if they are the declared ones, are in force, keep the promises, and mean what we take them to."""

    def __init__(self, deployment: Deployment, machine: Machine, unapplied: Callable[[], list[str]]) -> None:
        self._deployment, self._machine, self._unapplied = deployment, machine, unapplied

    def faults(self) -> list[str]:
        if not self._faults and self._unmodelled:
            pytest.skip(self._unmodelled)
        return self._faults

    def breaches(self) -> list[str]:
        return self._breaches or self.faults()

    @cached_property
    def _faults(self) -> list[str]:
        return self._deployment.faults(self._machine) or self._unapplied()

    @cached_property
    def _breaches(self) -> list[str]:
        return self._deployment.breaches(self._machine)

    @cached_property
    def _unmodelled(self) -> str | None:
        return self._deployment.host.read_firewall(self._machine).unmodelled

"""A local project with blank guests, whose commands a test can kill at chosen points."""

import os
import random

import pytest

from agentvm.engine.binary import find_pulumi
from tests.faults.workstation import Workstation

SWEEP = os.environ.get("AGENTVM_SWEEP")  # Read now: no test sees such variables.

swept = pytest.mark.skipif(not SWEEP, reason="beyond the sample: set AGENTVM_SWEEP=all")


def sample(count):
    """Of a command's points, by number: one, or with AGENTVM_SWEEP so many, or all. The order is seeded."""
    numbers = random.Random(9).sample(range(1, count + 1), count)
    return numbers if SWEEP == "all" else numbers[: int(SWEEP) if SWEEP and SWEEP.isdigit() else 1]


def open_workstation(root):
    if not find_pulumi():
        pytest.skip("the Pulumi CLI is not installed")
    with pytest.MonkeyPatch.context() as patch:
        workstation = Workstation(root, patch)
        try:
            yield workstation
            workstation.assert_filtered()
        finally:
            workstation.close()


@pytest.fixture
def workstation(tmp_path):
    """Before its first `up`."""
    yield from open_workstation(tmp_path)

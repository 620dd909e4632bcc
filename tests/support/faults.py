"""A local project with blank guests, whose commands a test can kill at chosen points."""

import os
import random

import pytest

from agentvm.engine.binary import find_pulumi
from tests.faults.workstation import Workstation

SWEEP = os.environ.get("AGENTVM_SWEEP")  # This is read at import, since a fixture hides AGENTVM_ variables from tests.

swept = pytest.mark.skipif(not SWEEP, reason="beyond the sample: set AGENTVM_SWEEP=all")


def sample(count):
    """Choose which of a command's points to kill it at, in a seeded order: one, or as many as AGENTVM_SWEEP says."""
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
    """Yield a workstation whose stack has never been up."""
    yield from open_workstation(tmp_path)

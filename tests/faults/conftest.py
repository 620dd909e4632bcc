import os
import random

import pytest

from agentvm.project.engine import find_pulumi
from tests.faults.workstation import UP, Workstation

SWEEP = os.environ.get("AGENTVM_SWEEP")  # Read now: no test sees such variables.

swept = pytest.mark.skipif(not SWEEP, reason="beyond the sample: set AGENTVM_SWEEP=all")


def sample(count):
    """Of a command's points, by number: one, or with AGENTVM_SWEEP so many, or all. The order is seeded."""
    numbers = random.Random(9).sample(range(1, count + 1), count)
    return numbers if SWEEP == "all" else numbers[: int(SWEEP) if SWEEP and SWEEP.isdigit() else 1]


def _workstation(root):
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
def new(tmp_path):
    """Before its first `up`."""
    yield from _workstation(tmp_path)


@pytest.fixture(scope="session")
def _lasting(tmp_path_factory):
    yield from _workstation(tmp_path_factory.mktemp("lasting"))


@pytest.fixture
def desk(_lasting):
    """Up, and holding work that was fetched. The tests share it, as each has to leave it sound."""
    if not _lasting.qemus():
        _lasting.run(*UP)
    if not _lasting.fetched():
        _lasting.run(*_lasting.job("first"))
    fetched = _lasting.fetched()
    try:
        yield _lasting
        _lasting.assert_sound()
        assert fetched <= _lasting.fetched()
    except BaseException:
        _lasting.power_cut()  # So that the next test starts with an `up`.
        raise

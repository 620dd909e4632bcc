import pytest

from tests.faults.workstation import UP
from tests.support.faults import open_workstation


@pytest.fixture(scope="session")
def _shared_workstation(tmp_path_factory):
    yield from open_workstation(tmp_path_factory.mktemp("lasting"))


@pytest.fixture
def running(_shared_workstation):
    """Yield a workstation whose stack is up and has fetched work. Tests share it, and each must leave it healthy."""
    if not _shared_workstation.qemus():
        _shared_workstation.run(*UP)
    if not _shared_workstation.fetched():
        _shared_workstation.run(*_shared_workstation.job("first"))
    fetched = _shared_workstation.fetched()
    try:
        yield _shared_workstation
        _shared_workstation.assert_sound()
        assert fetched <= _shared_workstation.fetched()
    except BaseException:
        _shared_workstation.power_cut()  # The next test then starts with an `up`.
        raise

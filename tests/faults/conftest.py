import pytest

from tests.faults.workstation import UP
from tests.support.faults import open_workstation


@pytest.fixture(scope="session")
def _lasting(tmp_path_factory):
    yield from open_workstation(tmp_path_factory.mktemp("lasting"))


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

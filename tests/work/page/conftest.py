import pytest

from tests.support.page.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)

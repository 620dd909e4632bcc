import pytest

from tests.hosts.local.lab import Lab


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path, {"agent": {}, "other": {}}) as lab:
        yield lab

import pytest

from tests.node import project


@pytest.fixture
def owner(topology, tmp_path, monkeypatch):
    if missing := project.missing_variables():
        pytest.skip(f"no real node is named: set {', '.join(missing)}")
    return project.make_project(topology, tmp_path, monkeypatch)

"""Whether the user is logged in to a backend of Pulumi's. If that is missed, a new and empty state takes its place."""

import json

import pytest

from agentvm.project import Project, StackFiles
from agentvm.project.engine import Engine

ENCRYPTED = {"$pulumiSecureStore": 1, "backend": "made-up", "algo": "made-up", "nonce": "", "data": ""}


@pytest.mark.parametrize("variable", ["PULUMI_HOME", "PULUMI_CREDENTIALS_PATH"])
@pytest.mark.parametrize(
    ("credentials", "own_state"), [({"current": "s3://bucket"}, False), (ENCRYPTED, False), ({}, True)]
)
def test_state_is_kept_in_the_project_only_without_a_login(tmp_path, monkeypatch, variable, credentials, own_state):
    (tmp_path / "credentials.json").write_text(json.dumps(credentials))
    monkeypatch.setenv(variable, str(tmp_path))
    assert ("PULUMI_BACKEND_URL" in Engine(StackFiles(Project(tmp_path), "lab")).environment()) == own_state

"""Finding the backend that the user is logged in to, where an earlier release may have created a stack."""

import json

import pytest

from agentvm.engine import backends
from agentvm.project import Project

ENCRYPTED = {"$pulumiSecureStore": 1, "backend": "made-up", "algo": "made-up", "nonce": "", "data": ""}


@pytest.mark.parametrize("variable", ["PULUMI_HOME", "PULUMI_CREDENTIALS_PATH"])
@pytest.mark.parametrize(
    ("credentials", "backend"), [({"current": "s3://bucket"}, "s3://bucket"), (ENCRYPTED, backends.LOGIN), ({}, None)]
)
def test_the_login_is_read_as_pulumi_stores_it(tmp_path, monkeypatch, variable, credentials, backend):
    (tmp_path / "credentials.json").write_text(json.dumps(credentials))
    monkeypatch.setenv(variable, str(tmp_path))
    assert backends.logged_in(Project(tmp_path)) == backend

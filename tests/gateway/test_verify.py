"""`verify`'s uploads, against the real gateway: they pass when it holds, fail when it does not, and never leave it."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from agentvm.checks import uploads
from agentvm.policy.relays import timed_grant
from agentvm.spec import registries
from tests.support.gateway import GUESTS

USERS = {"agent": {"allow": ["default", "quay", "ghcr"], "upload": ["ghcr"], "services": ["packages", "forge"]}}


@pytest.fixture
def check(bench, monkeypatch):
    bench.apply(USERS)
    for host in registries.preset_by_host():
        bench.internet.site(host)

    def bounded(command, source, sink, **_):
        inside = [*bench.guests["agent"].enter, sys.executable, *command[2:]]
        result = subprocess.run(inside, input=source, capture_output=True)
        sink.write(result.stdout)
        return result

    gateway = SimpleNamespace(log=lambda *_, **__: bench.entries(), report=bench.report)
    deployment = SimpleNamespace(connect=lambda *_: SimpleNamespace(bounded=bounded), gateway_client=lambda: gateway)
    attempts = uploads.planned_attempts(bench.relays, "agent")
    monkeypatch.setattr(uploads, "_LOG_SECONDS", 2)
    yield lambda report=None: uploads.faults(
        deployment, SimpleNamespace(name="agent"), report or bench.report(), attempts
    )
    bench.control("revoke", "agent", "setup-1")
    assert bench.internet.requests == []
    bench.apply(GUESTS)


def test_each_name_that_is_read_is_tried_with_a_control(bench, check):
    attempts = {each.host: each.control for each in uploads.planned_attempts(bench.relays, "agent")}
    assert attempts.keys() >= {"registry.npmjs.org", "auth.docker.io", "quay.io", "packages.example", "api.github.com"}
    assert attempts["storage.googleapis.com"] == "/proxy-golang-org-prod/"
    assert "ghcr.io" not in attempts
    assert all(attempts.values())
    assert check() == []


@pytest.mark.parametrize(
    ("file", "line"),
    [("uploads.acl", "pypi.org@agent"), ("registry-rules.map", "^agent@PUT@pypi.org/ pypi/read/0/-")],
)
def test_gateway_that_would_pass_an_upload_fails(bench, check, file, line):
    with (bench.files / file).open("a") as rules:
        rules.write(f"{line}\n")
    bench.control("reload")
    assert "the gateway logged no refusal of a PUT to pypi.org" in check()


def test_timed_grant_is_not_taken_for_a_fault(bench, check):
    earlier = bench.report()
    bench.control("grant", "agent", "setup-1", "600", json.dumps(timed_grant(["github", "maven", "playwright"])))
    assert check() == []
    assert check(earlier) == []


def test_gateway_that_refuses_everything_fails_the_control(bench, check):
    (bench.files / "registry-rules.map").write_text("")
    bench.control("reload")
    assert "a download from pypi.org would not pass" in check()

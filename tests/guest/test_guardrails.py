import hashlib
import tomllib

import pytest

from agentvm import data
from agentvm.agents.agent import GuestView
from agentvm.agents.claude.settings import MANAGED_FILE, managed_settings
from agentvm.guard import rules
from agentvm.guest import guardrails
from agentvm.project import pins, web
from agentvm.spec import Download
from tests.support.paths import ROOT

GUEST = GuestView("agent", "http://relay")


def test_guests_get_the_parser_that_the_workstation_has():
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    locked = {(wheel["url"], wheel["hash"]) for package in packages for wheel in package.get("wheels", [])}
    pinned = pins.read(data.CLOUD_INIT / "guest/guardrails/parser.json")
    assert {(wheel.url, wheel.checksum) for wheel in pinned.values()} <= locked
    assert {"tree-sitter-cp312", "tree-sitter-cp313"} <= pinned.keys()  # Ubuntu 24.04 and Debian 13.


def test_the_templates_settings_keep_their_effect():
    env = managed_settings(GUEST)["env"]
    assert env["DISABLE_UPDATES"] == env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == "1"


def test_only_the_workstations_deny_rules_forbid_cleaning():
    in_guest = managed_settings(GUEST)["permissions"]["deny"]
    assert "Bash(git clean -fd *)" in rules.deny_rules(workstation=True, sudo=True)
    assert "Bash(git clean -fd *)" not in in_guest
    assert "Bash(git push --force *)" in in_guest


def test_a_download_is_fetched_once_and_only_when_it_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    download = Download(url="https://files.example/a", checksum=f"sha256:{hashlib.sha256(b'a').hexdigest()}")
    monkeypatch.setattr(web, "save", lambda _, path: path.write_bytes(b"a"))
    pins.cached(download)
    monkeypatch.setattr(web, "save", lambda *_: pytest.fail("fetched"))
    assert pins.cached(download).read_bytes() == b"a"
    assert f"guardrails/root{MANAGED_FILE}" in guardrails.guardrail_files(["claude"], GUEST)
    assert guardrails.parser_files("9") == {}
    assert guardrails.with_parser({"of the gateway": b""}, ssh=None) == {"of the gateway": b""}

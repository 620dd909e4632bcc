import pytest

from agentvm.guardrails.managed import variables


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    monkeypatch.setenv("AGENTVM_MANAGED_DIRECTORY", str(tmp_path / "etc/claude-code"))
    for name in (*variables.FIXED.keys() - {"PATH"}, "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "etc").mkdir()
    (tmp_path / ".claude").mkdir()
    return tmp_path / ".claude/settings.json"


@pytest.fixture
def run(cli, settings):
    return cli


@pytest.fixture
def bwrap(tmp_path, monkeypatch):
    """Return a function that installs fake bwrap and socat programs, which exit with a given status."""

    def install(status):
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name in ("bwrap", "socat"):
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho 'no permission' >&2; exit {status}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    return install

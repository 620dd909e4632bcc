import sys

import pytest

from agentvm.errors import FailedError, InputError
from agentvm.guardrails import bubblewrap
from agentvm.guardrails.jail import plan
from agentvm.guardrails.jail.view import View


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("disk/me/src/app", "dotfiles/ssh", "links"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "links/me").symlink_to(tmp_path / "disk/me")
    (tmp_path / "disk/me/.ssh").symlink_to(tmp_path / "dotfiles/ssh")
    monkeypatch.setenv("HOME", str(tmp_path / "links/me"))


@pytest.mark.parametrize(
    ("project", "words"),
    [
        ("/", "your home"),
        ("disk/me", "your home"),
        ("disk", "your home"),
        ("links", "your home"),
        ("dotfiles", "credentials"),
        ("disk/me/.aws/inner", "credentials"),
        ("disk/me/.claude/hooks", "Claude Code's own"),
        ("disk/me/.local/state", "agentvm's state"),
        ("disk/me/src/app/.agentvm/stacks", "agentvm's state"),
        ("/usr", "system's files"),
    ],
)
def test_a_project_that_would_expose_sensitive_files_is_refused(tmp_path, project, words):
    plan.validate_project(tmp_path / "disk/me/src/app")
    with pytest.raises(InputError, match=words):
        plan.validate_project(tmp_path / project)


def test_settings_that_are_a_link_cannot_be_protected(tmp_path):
    view = View()
    view.allow_write(tmp_path)
    (tmp_path / ".claude").symlink_to("dotfiles")
    with pytest.raises(InputError, match="symbolic link"):
        view.protect(tmp_path / ".claude")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--json"], "goes with --check"),
        (["--check", "--", "-p"], "takes no arguments"),
        (["--check", "--env", "A=b"], "a name alone"),
        (["--check", "--read", "../.."], "your home"),
        (["--check", "--read", "nowhere"], "does not exist"),
        (["--exec"], "needs a command"),
        (["--allow", "*.github.io"], "public suffix"),
    ],
)
def test_bad_arguments(cli, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path / "disk/me/src/app")
    ended = cli("jail", *arguments)
    assert ended.status == 2
    assert words in ended.err


def test_the_jail_needs_linux(cli, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert cli("jail").err.startswith("error: the jail needs Linux\n")


def test_without_bubblewrap_or_namespaces(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FailedError, match="apt install bubblewrap"):
        bubblewrap.find_working_program()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "restricted").write_text("1\n")
    monkeypatch.setattr(bubblewrap, "APPARMOR_RESTRICTION", tmp_path / "restricted")
    with pytest.raises(FailedError, match=r"uid map.*\n.*sudo cp .*apparmor"):
        bubblewrap.find_working_program()

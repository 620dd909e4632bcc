"""`agentvm harden`, which installs managed settings. Here they go into a scratch directory."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from agentvm.guardrails.managed import install, program
from tests.support.paths import ROOT
from tests.support.stacks import local_text, project

ADMINISTRATORS = {
    "apiKeyHelper": "theirs",
    "env": {"ANTHROPIC_BASE_URL": "https://gateway.example"},
    "requiredMinimumVersion": "2.10.0",
    "strictKnownMarketplaces": [],
    "sandbox": {"network": {"allowManagedDomainsOnly": True}},
}


@pytest.fixture(autouse=True)
def _sandbox_works(bwrap):
    bwrap(0)


@pytest.fixture
def etc(settings, tmp_path):
    return tmp_path / "etc"


@pytest.fixture
def sudo(tmp_path, monkeypatch):
    """Make root necessary, and return a function that installs a `sudo` with the given script."""
    monkeypatch.setattr(install, "needs_sudo", lambda: True)

    def write(script):
        (tmp_path / "bin/sudo").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/sudo").chmod(0o755)

    return write


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def tree(root):
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in root.rglob("*")}


def installed():
    return json.loads(install.settings_path().read_text())


def test_every_user_can_read_what_it_installs_whatever_the_umask(run, etc, settings):
    before = os.umask(0o077)
    try:
        assert run("harden").status == 0
    finally:
        os.umask(before)
    assert {mode & 0o777 for _, mode in tree(etc).values()} == {0o644, 0o755}
    assert not settings.exists()
    assert json.loads(run("harden", "--json").out)["changed"] is False


def test_macos_has_its_own_directory(monkeypatch):
    monkeypatch.delenv("AGENTVM_MANAGED_DIRECTORY")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert str(install.settings_path()) == "/Library/Application Support/ClaudeCode/managed-settings.d/agentvm.json"


@pytest.mark.parametrize("name", [None, "managed-settings.json", "managed-settings.d/agentvm.json", "managed-mcp.json"])
def test_undo_restores_the_directory_exactly(run, etc, name):
    if name:
        write(etc / "claude-code" / name, '\ufeff{"model":  "opus"}\r\n')
        (etc / "claude-code" / name).chmod(0o444)
    before = tree(etc)
    assert [run("harden", *flags).status for flags in ([], ["--allow=a"], ["--undo"], ["--undo"])] == [0] * 4
    assert tree(etc) == before


def test_it_neither_replaces_nor_widens_an_administrators_settings(run, etc):
    write(etc / "claude-code/managed-settings.json", ADMINISTRATORS)
    assert run("harden").status == 0
    assert not installed().keys() & {"apiKeyHelper", "requiredMinimumVersion", "strictKnownMarketplaces"}
    assert "ANTHROPIC_BASE_URL" not in installed()["env"]
    assert "allowedDomains" not in installed()["sandbox"]["network"]


def test_an_administrators_servers_stay_allowed(run, etc, tmp_path):
    write(etc / "claude-code/managed-mcp.json", {"mcpServers": {"theirs": {"command": "x"}}})
    write(tmp_path / ".claude.json", {"mcpServers": {"mine": {"command": "x"}}})
    run("harden")
    assert installed()["allowedMcpServers"] == [{"serverName": "theirs"}]
    assert "administrator's" in run("harden", "--keep=mcp:mine").err


@pytest.mark.parametrize("flags", [[], ["--undo"]])
def test_an_edit_by_hand_is_backed_up(run, settings, flags):
    run("harden")
    write(install.settings_path(), edited := installed() | {"model": "opus"})
    backup = json.loads(run("harden", "--json", *flags).out)["backup"]
    assert json.loads((settings.parent / backup).read_text()) == edited


def test_it_says_first_that_it_needs_sudo(run, sudo, tmp_path):
    sudo(f'touch {tmp_path}/called; shift; exec "$@"')
    assert "needs sudo" in run("harden", "--dry-run").err
    assert not (tmp_path / "called").exists()
    assert run("harden").status == 0
    assert (tmp_path / "called").exists()


@pytest.mark.parametrize("is_installed", [True, False])
def test_without_sudo_it_fails_and_changes_nothing(run, sudo, etc, settings, monkeypatch, is_installed):
    run("harden", "--user")
    before = settings.read_text()
    sudo("echo 'a password is required' >&2; exit 1")
    if not is_installed:
        monkeypatch.setattr(shutil, "which", lambda _: None)
    ended = run("harden", "--yes")
    assert ended.status == 1
    assert ("a password is required" if is_installed else "sudo is not installed") in ended.err
    assert "Changed" not in ended.out
    assert settings.read_text() == before
    assert tree(etc) == {}


def test_it_refuses_to_run_under_sudo(run, etc, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("SUDO_USER", "me")
    assert "run it without sudo" in run("harden").err
    assert tree(etc) == {}


def test_it_fails_if_the_sandbox_cannot_start(run, bwrap):
    bwrap(1)
    assert run("harden").status == 1


@pytest.mark.parametrize("flags", [[], ["--undo"]])
def test_what_the_first_release_added_is_taken_out(run, settings, flags):
    shutil.copy(ROOT / "tests/formats/version-1/harden.json", settings.with_name("agentvm-harden.json"))
    write(settings, {"permissions": {"deny": ["Read(~/.ssh/**)"]}})
    assert run("harden", *flags).status == 0
    assert settings.read_text() == "{}\n"
    assert install.settings_path().exists() == (not flags)


def test_a_kept_servers_secret_is_neither_shown_nor_shared(run, etc, tmp_path):
    write(tmp_path / ".claude.json", {"mcpServers": {"mine": {"command": "x", "env": {"TOKEN": "hush"}}}})
    assert "--keep=mcp:mine" in run("harden").err
    assert "hush" not in run("harden", "--keep=mcp:mine").out
    assert run("harden").err == ""
    assert [mode & 0o777 for text, mode in tree(etc).values() if text and b"hush" in text] == [0o400]
    run("harden", "--undo")
    assert tree(etc) == {}


def test_a_kept_hook_does_nothing_for_another_user(run, settings, tmp_path, monkeypatch):
    write(settings, {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "exit 7"}]}]}})
    run("harden", "--keep=hooks")
    command = installed()["hooks"]["Stop"][0]["hooks"][0]["command"]
    assert os.waitstatus_to_exitcode(os.system(command)) == 7
    monkeypatch.setenv("HOME", "/other")
    assert os.system(command) == 0


def test_the_fixed_path_has_no_projects_programs(run, tmp_path, monkeypatch):
    write(tmp_path / "venv/pyvenv.cfg", "")
    (tmp_path / "venv/bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:.::{tmp_path}/node_modules/.bin:/usr/bin:/bin")
    run("harden")
    assert installed()["env"]["PATH"] == "/usr/bin:/bin"


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--keep=mcp:none"], "has no `mcp:none`"),
        (["--user", "--keep=hooks"], "combined"),
        (["--undo", "--user"], "combined"),
    ],
)
def test_bad_options_change_nothing(run, etc, flags, why):
    ended = run("harden", *flags)
    assert ended.status == 2
    assert why in ended.err
    assert tree(etc) == {}


def test_a_password_in_the_base_url_is_not_published(run, etc, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://me:hush@gateway.example")
    assert run("harden").status == 2
    assert tree(etc) == {}


def test_an_older_copy_of_the_hook_is_reported_until_harden_runs_again(run, tmp_path):
    project(tmp_path, local=local_text(""))
    run("harden")
    write(program.directory() / "agentvm/guard/retired.py", "")
    assert "Run `agentvm harden`" in run("status").err
    assert "lacks some current guardrails" in run("doctor", "--json").out
    run("harden")
    assert "harden" not in run("status").err


def test_the_printed_settings_pass_doctor_when_installed_by_hand(run):
    write(install.settings_path(), run("harden", "--print-managed").out)
    assert run("doctor").status == 0


def test_a_kept_hook_with_arguments_does_nothing_for_another_user(run, settings):
    write(settings, {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo", "args": ["a  $b"]}]}]}})
    run("harden", "--keep=hooks")
    hook = installed()["hooks"]["Stop"][0]["hooks"][0]
    command = [hook["command"], *hook["args"]]
    assert subprocess.check_output(command) == b"a  $b\n"
    assert subprocess.check_output(command, env={"HOME": "/other"}) == b""


@pytest.mark.parametrize(("root", "stays"), [("app", False), (".", True)])
def test_the_fixed_path_leaves_out_this_repository_unless_it_is_the_home(run, tmp_path, monkeypatch, root, stays):
    (tmp_path / root / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / root)
    monkeypatch.setenv("PATH", entry := str(tmp_path / root / "scripts"), prepend=":")
    run("harden")
    assert (entry in installed()["env"]["PATH"].split(":")) == stays


def test_a_hook_whose_python_has_gone_blocks_and_says_what_to_do(run, tmp_path, monkeypatch):
    (python := tmp_path / "python").symlink_to(program.python()[0])
    monkeypatch.setattr(program, "python", lambda: [str(python), "-IS"])
    run("harden")
    command = ["sh", "-c", installed()["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]]
    event = json.dumps({"hook_event_name": "UserPromptSubmit", "cwd": str(tmp_path)})
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path))
    assert subprocess.check_output(command, input=event, text=True, stderr=subprocess.STDOUT) == ""
    python.unlink()
    ended = subprocess.run(command, input=event, text=True, capture_output=True)
    assert ended.returncode == 2
    assert "run `agentvm harden` again" in ended.stderr


def test_allowed_names_without_the_servers_file_are_a_problem(run, tmp_path):
    write(tmp_path / ".claude.json", {"mcpServers": {"mine": {"command": "x"}}})
    assert run("harden", "--keep=mcp:mine").status == 0
    install.servers_path().unlink()
    assert "lacks some current guardrails" in run("doctor", "--json").out
    assert run("harden").status == 0


@pytest.mark.parametrize("steps_done", [1, 2])
def test_a_run_that_is_interrupted_while_dropping_the_last_server_is_safe_and_can_be_undone(
    run, etc, tmp_path, steps_done
):
    write(tmp_path / ".claude.json", {"mcpServers": {"mine": {"command": "x"}}})
    run("harden", "--keep=mcp:mine")
    write(tmp_path / ".claude.json", {})
    install.apply(install.Plan(install.plan_hardening().steps[:steps_done]))
    assert install.servers_path().exists() or not installed()["allowedMcpServers"]
    run("harden", "--undo")
    assert tree(etc) == {}

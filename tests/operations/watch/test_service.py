"""Tests of `runs watch --install`, in a scratch home, with stand-ins for systemctl and launchctl."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm import files
from agentvm.operations import service

# It notes its arguments, and fails if one of them is a line of the file `fails`.
MANAGER = '#!/bin/sh\necho "$@" >> "${0%/*}/calls"\n! printf "%s\\n" "$@" | grep -qxFf "${0%/*}/fails"\n'
AWKWARD = "/my %h $HOME ${HOME} \"a\" 'b' \\n ; é="


@pytest.fixture(autouse=True)
def manager(office, cli, home_file, tmp_path, monkeypatch):
    directory = tmp_path / "manager"
    for name in ("systemctl", "launchctl"):
        files.write(directory / name, MANAGER, 0o755)
    files.write(directory / "calls", "")
    files.write(directory / "fails", "print\n")
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.chdir(office.lab.root)
    fake = SimpleNamespace(platform="linux", executable=sys.executable)
    monkeypatch.setattr(service, "sys", fake)
    return SimpleNamespace(sys=fake, fails=directory / "fails", calls=directory / "calls")


def definitions():
    return [path for path in Path.home().rglob("agentvm-watch-*") if path.suffix != ".log"]


def test_systemd_starts_it_and_removes_it(cli, manager):
    installed = cli("runs", "watch", "--install")
    (unit,) = definitions()
    assert unit.parent == Path.home() / ".config/systemd/user"
    assert "loginctl enable-linger" in installed.out
    assert manager.calls.read_text().endswith(f"--user enable {unit.name}\n--user restart {unit.name}\n")
    assert cli("runs", "watch", "--uninstall").out == f"Removed {unit}\n"
    assert f"--user disable --now {unit.name}" in manager.calls.read_text()
    assert definitions() == []
    assert cli("runs", "watch", "--uninstall").out == "No service watches lab.\n"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_real_systemd_reads_awkward_paths_as_text(cli, manager, monkeypatch, tmp_path):
    manager.sys.executable = f"{AWKWARD}/python"
    monkeypatch.setenv("PULUMI_HOME", AWKWARD)
    cli("runs", "watch", "--install")
    env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    verify = [shutil.which("systemd-analyze"), "--user", "verify", *definitions()]
    quiet = subprocess.run(verify, env=env, capture_output=True, text=True, check=True)
    assert "agentvm-watch" not in quiet.stderr
    dump = subprocess.run(verify, env=env | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True).stdout
    assert f"Environment: PULUMI_HOME={AWKWARD}\n" in dump
    # systemd prints the command in a shell's quoting, and turns $$ into $ only when it runs the command.
    words = shlex.split(dump.partition("Command Line: ")[2].partition("\n")[0].replace("\\$", "$"))
    assert words[2:5] == ['exec "$$@"', "sh", f"{AWKWARD}/python".replace("$", "$$")]


@pytest.mark.system
def test_launchd_gets_a_command_that_watches_this_stack_from_anywhere(cli, manager, monkeypatch):
    manager.sys.platform = "darwin"
    monkeypatch.setenv("PULUMI_HOME", AWKWARD)
    assert cli("runs", "watch", "--install").status == 0
    (path,) = definitions()
    agent = plistlib.loads(path.read_bytes())
    assert f"bootstrap gui/{os.getuid()} {path}" in manager.calls.read_text()
    assert agent["EnvironmentVariables"]["PULUMI_HOME"] == AWKWARD
    env = agent["EnvironmentVariables"] | {"HOME": str(Path.home())}
    with subprocess.Popen(agent["ProgramArguments"], env=env, cwd="/", stderr=subprocess.PIPE) as child:
        first_line = child.stderr.readline()
        child.terminate()
    assert first_line == b"Watching the runs of lab.\n"
    cli("runs", "watch", "--uninstall")
    assert definitions() == []


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_it_has_the_path_and_no_secret(cli, manager, monkeypatch, platform):
    manager.sys.platform = platform
    for name in ("PULUMI_CONFIG_PASSPHRASE", "PROXMOX_VE_API_TOKEN", "GH_TOKEN"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("PATH", f"/opt/gh/bin{os.pathsep}relative/bin", prepend=os.pathsep)
    installed = cli("runs", "watch", "--install")
    text = definitions()[0].read_text()
    assert "/opt/gh/bin" in text
    assert "relative/bin" not in text
    assert "hunter2" not in text + installed.err
    assert "does not get PULUMI_CONFIG_PASSPHRASE" in installed.err


@pytest.mark.parametrize(
    ("platform", "failing"), [("linux", "show-environment"), ("linux", "restart"), ("darwin", "bootstrap")]
)
def test_a_service_that_cannot_start_is_not_left_behind(cli, manager, platform, failing):
    manager.sys.platform = platform
    manager.fails.write_text(f"print\n{failing}\n")
    ended = cli("runs", "watch", "--install")
    assert ended.status == 3
    assert "in tmux" in ended.err
    assert definitions() == []


def test_a_line_break_in_a_path_is_refused(cli, monkeypatch):
    monkeypatch.setenv("PULUMI_HOME", "/a\nExecStartPre=/b")
    assert cli("runs", "watch", "--install").status == 2
    assert definitions() == []


def test_it_is_removed_without_its_stack_file_or_systemd(cli, office, manager):
    cli("runs", "watch", "--install")
    office.files.file.unlink()
    manager.fails.write_text("disable\n")
    assert "may run until you log out" in cli("runs", "watch", "--uninstall", "--stack", "lab").err
    assert definitions() == []


@pytest.mark.system
def test_down_all_removes_it(cli):
    cli("runs", "watch", "--install")
    (unit,) = definitions()
    assert f"Removed {unit}" in cli("down", "--all", "--yes").out
    assert definitions() == []

"""`agentvm harden --user`, which edits the user's own settings."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pexpect
import pytest

from agentvm.guardrails import bubblewrap, doctor, profile
from tests.support.paths import AGENTVM
from tests.support.stacks import local_text, project

USER_SETTINGS = """{
\t"model": "opus", "note": "é",
\t"permissions": {"deny": ["WebSearch", "Bash(sudo *)"], "defaultMode": "bypassPermissions"},
\t"sandbox": {"enabled": false},
\t"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}]}
}"""


def read_json(path):
    return json.loads(path.read_text())


def run_doctor(run):
    ended = run("doctor", "--json")
    return ended.status, {finding["name"]: finding for finding in json.loads(ended.out)["findings"]}


def test_it_merges_shows_the_diff_and_keeps_a_backup(run, settings):
    settings.write_text(USER_SETTINGS)
    ended = run("harden", "--user")
    assert ended.status == 0
    assert '+\t\t"failIfUnavailable": true' in ended.out
    merged = read_json(settings)
    assert merged["model"] == "opus"
    assert merged["sandbox"]["enabled"] is True
    assert merged["permissions"]["defaultMode"] == "default"
    assert merged["permissions"]["deny"][0] == "WebSearch"
    assert merged["permissions"]["deny"].count("Bash(sudo *)") == 1
    assert [entry["matcher"] for entry in merged["hooks"]["PreToolUse"]] == ["Bash", "*"]
    assert [path.read_text() for path in settings.parent.glob("*backup*")] == [USER_SETTINGS]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_unrelated_lines_keep_their_formatting(run, settings, newline):
    own = ["\ufeff{", '    "limit" : 1.50e3, "note": "\\u00e9\\/",', "", '    "env": {"A": "1", "B": [ ]},']
    original = newline.join([*own, '    "permissions": {', '      "deny": ["WebSearch"]', "    }", "}"])
    settings.write_bytes(original.encode())
    run("harden", "--user")
    lines = settings.read_bytes().decode().split(newline)
    assert lines[: len(own)] == own
    assert not [line for line in lines if "\n" in line]
    settings.write_bytes(settings.read_bytes().replace(b'"1"', b'"2"'))
    run("harden", "--undo")
    assert settings.read_bytes().decode() == original.replace('"1"', '"2"')


def test_a_second_time_changes_nothing(run, settings):
    run("harden", "--user")
    before = {path: path.read_bytes() for path in settings.parent.iterdir()}
    assert json.loads(run("harden", "--user", "--json").out)["changed"] is False
    assert {path: path.read_bytes() for path in settings.parent.iterdir()} == before


@pytest.mark.parametrize(
    "original", [USER_SETTINGS, "", "\ufeff", "\ufeff{}", "{}\r\n", '{"permissions": {"deny": []}}', None]
)
def test_undo_restores_the_exact_bytes(run, settings, original):
    if original is not None:
        settings.write_bytes(original.encode())
    assert [run("harden", *flags).status for flags in (["--user"], ["--user"], ["--undo"], ["--undo"])] == [0] * 4
    assert (settings.read_bytes().decode() if settings.exists() else None) == original


def test_undo_keeps_later_edits(run, settings):
    settings.write_text(USER_SETTINGS)
    run("harden", "--user")
    edited, expected = read_json(settings), json.loads(USER_SETTINGS)
    edited["sandbox"]["network"]["allowedDomains"].append("own.example")
    expected["sandbox"]["network"] = {"allowedDomains": ["own.example"]}
    for document in (edited, expected):
        document["theme"] = "dark"
        document["permissions"]["defaultMode"] = "plan"
        document["permissions"]["deny"].append("WebFetch")
    del edited["sandbox"]["filesystem"]
    settings.write_text(json.dumps(edited))
    run("harden", "--user")
    run("harden", "--undo")
    assert read_json(settings) == expected


def test_outdated_settings_are_reported_until_harden_runs_again(run, settings, tmp_path):
    project(tmp_path, local=local_text(""))
    run("harden", "--user")
    for file in (settings, settings.with_name("agentvm-harden.json")):
        file.write_text(file.read_text().replace(".pgpass", ".retired"))
    assert "Run `agentvm harden`" in run("status").err
    assert run_doctor(run)[1]["guardrails"]["fix"] == "run `agentvm harden`"
    run("harden", "--user")
    assert "harden" not in run("status").err
    assert ".retired" not in settings.read_text()


def test_when_agentvm_has_moved_its_hook_is_replaced(run, settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(profile, "_agentvm_path", lambda: "/gone/agentvm")
        assert "wrong answer" in run("harden", "--user").err
    assert run_doctor(run)[1]["guardrails"]["fix"] == "run `agentvm harden`"
    run("harden", "--user")
    (entry,) = read_json(settings)["hooks"]["PreToolUse"]
    assert entry["hooks"][0]["command"].startswith(f"{AGENTVM} guard")
    run("harden", "--undo")
    assert not settings.exists()


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b'{\n// note\n"a": 1}', "line 2"),
        (b"[]", "not a JSON object"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"a": NaN}', "NaN"),
        (b"\xff", "not valid UTF-8"),
        ("{}".encode("utf-16"), "its encoding is UTF-16"),
        ("{}".encode("utf-16-le"), "its encoding is UTF-16"),
        (b'{"permissions": {"deny": "x"}}', "permissions.deny is not a list"),
        (b'{"hooks": null}', "hooks is not an object"),
    ],
)
def test_a_file_that_it_cannot_parse_is_left_alone(run, settings, content, why):
    settings.write_bytes(content)
    ended = run("harden", "--user")
    assert ended.status == 2
    assert settings.read_bytes() == content
    assert list(settings.parent.iterdir()) == [settings]
    assert why in ended.err


def test_a_link_stays_a_link_and_the_mode_is_kept(run, settings, tmp_path):
    (real := tmp_path / "dotfiles.json").write_text("{}")
    real.chmod(0o640)
    settings.symlink_to(real)
    run("harden", "--user")
    assert settings.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert "hooks" in read_json(real)


def test_a_file_that_cannot_be_replaced_leaves_no_record_or_backup(run, settings, monkeypatch):
    settings.write_text("{}")
    monkeypatch.setattr(os, "access", lambda path, _mode, **_: path != settings.parent)  # chmod would not stop root.
    ended = run("harden", "--user")
    assert ended.status == 2
    assert list(settings.parent.iterdir()) == [settings]
    assert "without --user" in ended.err


def test_half_a_surrogate_pair_is_kept(run, settings):
    settings.write_text('{"cut": "\\ud83d"}')
    assert run("harden", "--user").status == 0
    assert read_json(settings)["cut"] == "\ud83d"


def test_it_follows_claude_config_dir(run, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "other"))
    run("harden", "--user")
    assert (
        "~/other/.credentials.json" in read_json(tmp_path / "other/settings.json")["sandbox"]["filesystem"]["denyRead"]
    )
    assert not settings.exists()


@pytest.mark.parametrize("flag", ["--dry-run", "--print-managed"])
def test_previewing_changes_nothing(run, settings, flag):
    assert "failIfUnavailable" in run("harden", flag).out
    assert list(settings.parent.iterdir()) == []


@pytest.mark.parametrize(("flag", "answer", "status"), [("--json", "n", 1), ("", "y", 0)])
def test_on_a_terminal_it_shows_the_diff_and_asks(settings, flag, answer, status):
    shown, ended = pexpect.run(
        f"{AGENTVM} harden --user {flag}", events={r"\[y/N\]": f"{answer}\n"}, withexitstatus=True
    )
    assert b"failIfUnavailable" in shown.partition(b"[y/N]")[0]
    assert ended == status
    assert settings.exists() == (answer == "y")


def test_a_broken_sandbox_fails_doctor_only_after_harden(run, bwrap, tmp_path, monkeypatch):
    bwrap(1)
    monkeypatch.setattr(bubblewrap, "APPARMOR_RESTRICTION", tmp_path / "restriction")
    bubblewrap.APPARMOR_RESTRICTION.write_text("1\n")
    status, found = run_doctor(run)
    assert status == 0
    assert found["sandbox"]["result"] == "warning"
    assert found["project"]["result"] == "warning"
    words = shlex.split(run("harden", "--user").err.partition("sudo cp ")[2].partition("\nerror")[0])
    assert "profile bwrap /usr/bin/bwrap" in Path(words[0]).read_text()
    status, found = run_doctor(run)
    assert status == 1
    assert found["sandbox"]["result"] == "problem"
    assert found["guardrails"]["result"] == "warning"
    bwrap(0)
    assert run_doctor(run)[0] == 0


def test_settings_that_undo_the_profile_are_pointed_out(run, settings):
    settings.write_text('{"disableAllHooks": true, "sandbox": {"excludedCommands": ["docker"]}}')
    warned = run("harden", "--user").err
    assert "disableAllHooks" in warned
    assert "excludedCommands" in warned


def test_doctor_ignores_broken_settings_before_harden(run, settings):
    settings.write_text("{")
    assert run_doctor(run)[0] == 0


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has its sandbox built in")
def test_missing_programs_are_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert doctor.check_sandbox().fix == "sudo apt install bubblewrap socat"

"""What `agentvm doctor` says about the settings that are in effect, from each source."""

import json
import plistlib

import pytest

from agentvm.guardrails import effective
from agentvm.guardrails.managed import install


@pytest.fixture
def problems(run, bwrap, tmp_path, monkeypatch):
    """Harden the computer, and return a function that lists doctor's problems in a repository."""
    bwrap(0)
    assert run("harden").status == 0
    (tmp_path / "app/.git").mkdir(parents=True)
    (tmp_path / "app/.claude").mkdir()
    monkeypatch.chdir(tmp_path / "app")

    def find():
        ended = run("doctor", "--json")
        found = [each for each in json.loads(ended.out)["findings"] if each["result"] == "problem"]
        assert ended.status == bool(found)
        return [f"{each['detail']}; {each['fix']}" for each in found]

    return find


def nested(key, value):
    for part in reversed(key.split(".")):
        value = {part: value}
    return json.dumps(value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("sandbox.network.allowedDomains", [name])
            for name in ("*", "*.com", "*.github.io", "localhost:80", "10.0.0.1")
        ),
        ("permissions.allow", ["WebFetch(domain:*)"]),
        ("permissions.allow", ["Edit(~/**)"]),
        ("permissions.additionalDirectories", ["~"]),
        ("sandbox.network.allowUnixSockets", ["/var/run/docker.sock"]),
        ("sandbox.network.allowAllUnixSockets", True),
        ("sandbox.network.httpProxyPort", 8080),
        ("sandbox.excludedCommands", ["docker *"]),
        ("sandbox.filesystem.allowRead", ["~/.aws/credentials"]),
        *(("sandbox.filesystem.allowWrite", [path]) for path in ("/", "~/.bashrc", "~/bin")),
        ("sandbox.someLaterSetting", True),
    ],
)
def test_a_users_setting_that_undoes_it_is_a_problem(problems, run, settings, key, value):
    settings.write_text(nested(key, value))
    (problem,) = problems()
    assert key in problem
    assert f"from {settings}" in problem
    assert run("harden").status == 1


def test_ordinary_settings_are_no_problem(problems, settings, tmp_path):
    network = {"allowedDomains": ["docs.example.org", "*.example.org"], "allowAllUnixSockets": False}
    sandbox = {"enabled": False, "network": network, "filesystem": {"allowWrite": ["~/.cache/uv", "~/src/other"]}}
    settings.write_text(json.dumps({"sandbox": sandbox, "disableAllHooks": True, "theme": "dark"}))
    repository = {"sandbox": {"enabled": False}, "env": {"NODE_ENV": "test"}, "permissions": {"allow": ["Bash"]}}
    (tmp_path / "app/.claude/settings.json").write_text("\ufeff" + json.dumps(repository, indent=1), newline="\r\n")
    assert problems() == []


@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
@pytest.mark.parametrize(
    ("text", "why"),
    [
        (nested("env.PYTHONPATH", "x"), "--allow=env.PYTHONPATH"),
        (nested("sandbox.ripgrep.command", "x"), "--allow=sandbox.ripgrep"),
        ('{"x; rm": 1}', "'--allow=x; rm'"),
        ('{"env": []}', "--allow=env"),
        ("{// comment\n}", "not valid JSON"),
    ],
)
def test_a_repositorys_unknown_setting_is_a_problem(problems, tmp_path, monkeypatch, name, text, why):
    (tmp_path / "app/.claude" / name).write_text(text)
    (tmp_path / "app/sub").mkdir()
    monkeypatch.chdir("sub")
    (problem,) = problems()
    assert why in problem


@pytest.mark.parametrize(
    ("name", "key", "value", "count"),
    [
        ("managed-settings.d/zz.json", "sandbox.enabled", False, 1),
        ("managed-settings.d/zz.json", "disableAllHooks", True, 1),
        ("managed-settings.d/00.json", "sandbox.enabled", False, 0),
        ("managed-settings.json", "sandbox.excludedCommands", ["docker"], 1),
    ],
)
def test_other_managed_files_are_judged_by_their_rank(problems, name, key, value, count):
    (install.record_path().parent / name).write_text(nested(key, value))
    assert [key in problem for problem in problems()] == [True] * count


@pytest.mark.parametrize(
    ("served", "count"),
    [
        ({}, 0),
        ({"model": "opus"}, 1),
        ({"managedSourcesBehavior": "merge"}, 0),
        ({"managedSourcesBehavior": "merge", "allowManagedHooksOnly": False}, 1),
    ],
)
def test_an_organisations_settings_are_judged(problems, settings, tmp_path, monkeypatch, served, count):
    settings.with_name("remote-settings.json").write_text(json.dumps(served))
    assert len(problems()) == count
    monkeypatch.setattr(effective, "MACOS_PROFILES", tmp_path)
    (tmp_path / "com.anthropic.claudecode.plist").write_bytes(plistlib.dumps(served))
    assert len(problems()) == 2 * count


def test_an_api_that_was_chosen_later_is_a_problem_until_harden_runs_again(problems, run, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example")
    (problem,) = problems()
    assert "ANTHROPIC_BASE_URL is ignored" in problem
    run("harden")
    assert problems() == []


def test_settings_that_were_removed_are_a_problem(problems):
    install.settings_path().unlink()
    assert len(problems()) == 1


def test_under_user_settings_a_repositorys_override_is_a_problem(problems, run, tmp_path):
    run("harden", "--undo")
    assert run("harden", "--user").status == 0
    assert problems() == []
    (tmp_path / "app/.claude/settings.json").write_text(nested("sandbox.enabled", False))
    (problem,) = problems()
    assert "sandbox.enabled" in problem

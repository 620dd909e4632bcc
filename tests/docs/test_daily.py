"""The README's first run, and the pages on daily work."""

import json
import sys

import pytest
import yaml

from agentvm import files
from agentvm.cli import report
from agentvm.work.runs.record import Records
from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.support import stacks
from tests.support.manual import example, runs
from tests.support.paths import ROOT
from tests.support.pve.project import GUEST
from tests.work.code.conftest import commit, sh

FIRST_RUN = {"first": example("README.md", "setup-token"), "then": example("README.md", "agentvm runs show")}
UNTRUSTED = {"guests": example("runs.md", "quarantine:"), "untrusted": example("runs.md", "agentvm run quarantine")}


@pytest.fixture
def reader(request, tmp_path_factory, monkeypatch):
    on = request.getfixturevalue("project" if request.node.get_closest_marker("plugin") else "lab")
    yield (reader := Reader(on, tmp_path_factory.mktemp("home"), monkeypatch))
    reader.leave()


def make_a_first_run(reader, first, then, **options):
    reader.terminal.after["ssh"] = lambda: sh(reader.agent.home / "work/app", commit("by-hand"))
    shown = reader.type(first, then, keys="made-up-token\n", **options)
    assert (reader.agent.home / ".cache/given").read_text() == "made-up-token\n"
    assert sorted(sh(reader.app, "git log --glob=refs/agentvm --format=%s").split("\n")) == [
        "Add note",
        "by-hand",
        "one",
    ]
    for words in ("Note the stage", ": done (", "Denied refused.example", "agent is back at base"):
        assert words in shown
    assert "agent tmux -u new-session" in (reader.project.root / "ssh.log").read_text()


def add_quarantine(reader, guests):
    ((name, keys),) = yaml.safe_load(guests.text)["agentvm:guests"].items()
    reader.add_guest(name, **keys)


def assert_it_ran_in_quarantine(reader, shown):
    record = Records(reader.project.files).find(None)
    assert (record.guest, record.outcome, record.limits.cost_usd) == ("quarantine", "done", 5)
    assert "Rolling quarantine back to base" in shown
    assert "https://github.com/stranger/tool at " in shown


@runs(**FIRST_RUN)
def test_a_first_run(reader, first, then):
    reader.plant()
    (reader.project.root / ".venv").symlink_to(sys.prefix)
    make_a_first_run(reader, first, then, without="agentvm down")


@runs(loop=example("runs.md", "export AGENTVM_PROJECT"), settings=example("runs.md", "agentvm:repos"))
def test_the_daily_loop(reader, loop, settings, monkeypatch):
    reader.paste(settings)
    reader.plant()
    monkeypatch.setattr(Records, "new_id", lambda _: "3fa9c1")
    reader.terminal.after["run"] = reader.wait_for_runs
    reader.type(loop)
    assert sh(reader.app, "git log -1 --format='%s, by %an'") == "Add note, by Night Shift"
    assert (reader.agent.home / ".ran").read_text() == "npm ci\ndocker compose up -d db\n"
    assert (reader.agent.home / ".cache/given").read_text() == "postgres://localhost/test\n"
    assert (reader.home / "notices").read_text() == "Run 3fa9c1 is done\n"


@runs(jobs=example("runs.md", "--each"))
def test_a_queue(reader, jobs):
    reader.add_guest("web")
    reader.plant()
    (reader.project.root / "jobs.yaml").write_text(jobs.text)
    reader.type(jobs.text.partition("\n")[0].removeprefix("# "), "\nagentvm runs attach")
    done = [(run.guest, run.prompt, run.limits.seconds) for run in Records(reader.project.files).all()]
    assert done == [("agent", "Add tests for the parser", 4 * 3600), ("web", "Close #12", 1800)]


@runs(**UNTRUSTED)
def test_an_untrusted_repository(reader, guests, untrusted):
    add_quarantine(reader, guests)
    reader.plant()
    assert_it_ran_in_quarantine(reader, reader.type(untrusted, without="agentvm up"))


@runs(signing_in=example("guest.md", "setup-token"))
def test_signing_in_with_a_token(reader, signing_in):
    reader.plant()
    (reader.agent.home / "signed-out").touch()
    assert ": done (" in reader.type(signing_in, keys="made-up-token\n")


@runs(code=example("code.md", "agentvm push"))
def test_code_in_and_out(reader, code):
    reader.terminal.after["push"] = lambda: sh(reader.agent.home / "work/app", commit("theirs"))
    shown = reader.type(code)
    assert ("+theirs" in shown, f"To review: git -C {reader.app} diff HEAD..." in shown) == (True, True)
    assert (reader.app / "theirs").exists()


@runs(
    listed=example("gateway.md", "allow: [anthropic"),
    changes=example("gateway.md", "agentvm allow"),
    log=example("gateway.md", "agentvm log"),
)
def test_the_gateways_lists_and_log(reader, listed, changes, log):
    reader.project.guests["agent"] |= yaml.safe_load(listed.text)["agent"]
    reader.plant()
    shown = reader.type(changes, log)
    for words in ("*.example.net, pypi\n", "--guest agent refused.example", "not-listed     refused.example"):
        assert words in shown
    assert reader.project.files.load().guests["agent"].allow == tuple(reader.project.guests["agent"]["allow"])
    asked = (reader.project.root / "ssh.log").read_text()
    assert [line.partition(" open ")[2] for line in asked.splitlines() if " open " in line] == ["agent 1800", "agent 0"]


@runs(checks=example("promises.md", "pytest --pyargs"))
def test_plain_pytest_selects_the_checks(checks, tmp_path, monkeypatch):
    """They are only collected, or left out: with no guest, none could tell."""
    root = stacks.project(tmp_path / "project", local=stacks.text(stacks.LOCAL, {"guests.other": {}})).root
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only --quiet -p no:cacheprovider")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    shown = Terminal(tmp_path / "terminal").type(f'. "{sys.prefix}/bin/activate"\n', checks, cwd=root)
    assert "test_compose_services_find_each_other_by_name[agent]" in shown
    assert "[other]" not in shown

    monkeypatch.setenv("PYTEST_ADDOPTS", "-k anthropic -rs -p no:cacheprovider")
    shown = Terminal(tmp_path / "second").type(f'. "{sys.prefix}/bin/activate"\n', checks, cwd=root)
    assert "it needs --online" in shown


@pytest.mark.plugin
@runs(plain=example("commands.md", "agentvm env"), undo=example("undo.md", "before-upgrade"), **FIRST_RUN, **UNTRUSTED)
def test_the_lines_that_need_pulumi(reader, plain, undo, first, then, guests, untrusted, pve, monkeypatch):
    monkeypatch.setenv("PULUMI_SKIP_CONFIRMATIONS", "true")
    monkeypatch.setattr(report, "verify", lambda stack: None)  # It would probe a network that is not ours.
    assert "[RULES]" in reader.type(plain)
    assert list(pve.vm(GUEST).snapshots) == ["base"]

    record = (ROOT / "tests/formats/version-1/deploy-keys.json").read_text()
    keys = reader.project.files.private("deploy-keys/agent.json")
    reader.terminal.after["rollback"] = lambda: files.write(keys, record)  # For `rebuild` to name.
    assert f"Revoke {json.loads(record)['keys'][0]['fingerprint']} at " in reader.type(undo)
    keys.unlink()
    reader.terminal.after.clear()

    make_a_first_run(reader, first, then)
    assert pve.vm(GUEST) is None

    add_quarantine(reader, guests)
    reader.project.engine.set_secret("agentvm:anthropic_api_key", "sk-ant-api03-made-up-for-the-tests")
    assert_it_ran_in_quarantine(reader, reader.type(untrusted))

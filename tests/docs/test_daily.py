"""Runs the examples from the second half of the tutorial, and from the pages on daily work."""

import json
import sys

import pytest
import yaml

from agentvm import files
from agentvm.spec import read_settings
from agentvm.work.runs.record import Records
from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.support import stacks
from tests.support.git_shell import commit, sh
from tests.support.manual import example, runs
from tests.support.paths import ROOT
from tests.support.pve.project import GUEST

TUTORIAL = {
    "run": example("tutorial.md", "setup-token"),
    "review": example("tutorial.md", "agentvm runs show"),
    "by_hand": example("tutorial.md", "agentvm push"),
    "reset": example("tutorial.md", "agentvm rollback"),
}
TUTORIAL_RUN_ID = "536745"
UNTRUSTED = {"guests": example("runs.md", "quarantine:"), "untrusted": example("runs.md", "agentvm run quarantine")}


@pytest.fixture
def reader(request, tmp_path_factory, monkeypatch):
    project = request.getfixturevalue("project" if request.node.get_closest_marker("plugin") else "lab")
    yield (reader := Reader(project, tmp_path_factory.mktemp("home"), monkeypatch))
    reader.stop_guests()


def follow_the_tutorial(reader, *blocks, **options):
    """Type the tutorial's blocks from its first run onwards, and assert that they do what it says."""
    reader.terminal.after["ssh"] = lambda: sh(reader.agent.home / "work/app", commit("by-hand"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Records, "new_id", lambda _: TUTORIAL_RUN_ID)
        shown = reader.type(*blocks, keys="made-up-token\n", **options)
    assert (reader.agent.home / ".cache/given").read_text() == "made-up-token\n"
    assert sh(reader.app, "git log --format=%s").split("\n") == ["Add note", "one"]
    pulled = sh(reader.app, "git log --glob=refs/agentvm --format=%s").split("\n")
    assert sorted(pulled) == ["Add note", "by-hand", "one"]
    for words in ("Note the stage", ": done (", "Denied refused.example", "+note", "agent is back at base"):
        assert words in shown
    assert "agent tmux -u new-session" in (reader.project.root / "ssh.log").read_text()


def add_quarantine(reader, guests):
    ((name, keys),) = yaml.safe_load(guests.text)["agentvm:guests"].items()
    reader.add_guest(name, **keys)


def assert_it_ran_in_quarantine(reader, shown):
    record = Records(reader.project.files).find(None)
    assert record.guest == "quarantine"
    assert record.outcome == "done"
    assert record.limits.cost_usd == 5
    assert "Rolling quarantine back to base" in shown
    assert "https://github.com/stranger/tool at " in shown


@runs(night=example("README.md", "agentvm runs open"))
def test_the_readmes_example(reader, night, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    reader.simulate_up()
    reader.terminal.after["run"] = reader.wait_for_runs
    reader.type(night)
    assert "Find why the import test is flaky" in reader.project.files.private("runs.html").read_text()
    assert sh(reader.app, "git log -1 --format=%s") == "Add note"


@runs(start=example("tutorial.md", "--host local"))
def test_the_tutorials_local_project(start, tmp_path):
    shown = Terminal(tmp_path / "terminal").type(start, "agentvm check", cwd=tmp_path)
    assert "local host, guests: agent" in shown


@runs(**TUTORIAL)
def test_the_tutorials_first_run(reader, run, review, by_hand, reset):
    reader.simulate_up()
    follow_the_tutorial(reader, run, review, by_hand, reset, without="agentvm down")


@runs(loop=example("runs.md", "export AGENTVM_PROJECT"), settings=example("jobs.md", "agentvm:repos"))
def test_the_daily_loop(reader, loop, settings, monkeypatch):
    reader.paste_into_stack(settings)
    reader.simulate_up()
    monkeypatch.setattr(Records, "new_id", lambda _: "3fa9c1")
    reader.terminal.after["run"] = reader.wait_for_runs
    reader.type(loop)
    assert sh(reader.app, "git log -1 --format='%s, by %an'") == "Add note, by Night Shift"
    assert (reader.agent.home / ".ran").read_text() == "npm ci\ndocker compose up -d db\n" * 2 + "npm test\n"
    assert (reader.agent.home / ".cache/given").read_text() == "postgres://localhost/test\n"
    assert (reader.home / "notices").read_text() == "Run 3fa9c1 is done\n"


@runs(going_on=example("runs.md", "--resume 3fa9c1"), clean=example("jobs.md", "clean: true"))
def test_going_on_in_a_clean_guest(reader, going_on, clean, monkeypatch):
    reader.project.guests["agent"] |= yaml.safe_load(clean.text)["agentvm:guests"]["night"]
    reader.project.save()
    reader.simulate_up()
    (reader.agent.home / ".cache/instead").write_text("commit note-$RANDOM$RANDOM")
    ids = iter(["3fa9c1", "000001", "000002"])
    monkeypatch.setattr(Records, "new_id", lambda _: next(ids))
    reader.type(f"agentvm run --repo {reader.app} Begin\n", going_on)
    assert [run.main_work.commit_count for run in Records(reader.project.files).all()] == [1, 2, 1]


@runs(jobs=example("runs.md", "--each"))
def test_a_queue(reader, jobs):
    reader.add_guest("web")
    reader.simulate_up()
    (reader.project.root / "jobs.yaml").write_text(jobs.text)
    reader.type(jobs.text.partition("\n")[0].removeprefix("# "), "\nagentvm runs attach")
    done = [(run.guest, run.prompt, run.limits.seconds) for run in Records(reader.project.files).all()]
    assert done == [("agent", "Add tests for the parser", 4 * 3600), ("web", "Close #12", 1800)]


@runs(**UNTRUSTED)
def test_an_untrusted_repository(reader, guests, untrusted):
    add_quarantine(reader, guests)
    reader.simulate_up()
    assert_it_ran_in_quarantine(reader, reader.type(untrusted))


@runs(run=TUTORIAL["run"])
def test_the_tutorials_token_is_enough_to_sign_in(reader, run):
    reader.simulate_up()
    (reader.agent.home / "signed-out").touch()
    assert ": done (" in reader.type(run, keys="made-up-token\n")


@runs(code=example("code.md", "agentvm push"))
def test_code_in_and_out(reader, code):
    reader.terminal.after["push"] = lambda: sh(reader.agent.home / "work/app", commit("theirs"))
    shown = reader.type(code)
    assert "+theirs" in shown
    assert f"To review: git -C {reader.app} diff HEAD..." in shown
    assert (reader.app / "theirs").exists()


@runs(
    listed=example("gateway.md", "allow: [default"),
    changes=example("gateway.md", "agentvm allow"),
    log=example("gateway.md", "agentvm log"),
)
def test_the_gateways_lists_and_log(reader, listed, changes, log):
    reader.project.guests["agent"] |= yaml.safe_load(listed.text)["agent"]
    reader.simulate_up()
    shown = reader.type(changes, log)
    for words in (".example.net, api.example.org\n", "--guest agent refused.example", "not-listed     refused.example"):
        assert words in shown
    written = read_settings(reader.project.files.file.read_bytes())["guests"]["agent"]["allow"]
    assert written == [*reader.project.guests["agent"]["allow"], "api.example.org"]
    asked = (reader.project.root / "ssh.log").read_text()
    assert [line.partition(" open ")[2] for line in asked.splitlines() if " open " in line] == ["agent 1800", "agent 0"]


@runs(checks=example("promises.md", "pytest --pyargs"))
def test_plain_pytest_selects_the_checks(checks, tmp_path, monkeypatch):
    """The checks are only collected or skipped here, because there is no guest to run them against."""
    root = stacks.project(tmp_path / "project", local=stacks.text(stacks.LOCAL, {"guests.other": {}})).root
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only --quiet -p no:cacheprovider")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    shown = Terminal(tmp_path / "terminal").type(f'. "{sys.prefix}/bin/activate"\n', checks, cwd=root)
    assert "test_compose_services_find_each_other_by_name[agent]" in shown
    assert "[other]" not in shown

    monkeypatch.setenv("PYTEST_ADDOPTS", "-k each_provider -rs -p no:cacheprovider")
    shown = Terminal(tmp_path / "second").type(f'. "{sys.prefix}/bin/activate"\n', checks, cwd=root)
    assert "it needs --online" in shown


@pytest.mark.plugin
@runs(plain=example("components.md", "agentvm env"), undo=example("snapshots.md", "before-upgrade"))
@runs(up=example("tutorial.md", "agentvm up"), **TUTORIAL, **UNTRUSTED)
def test_the_examples_that_need_pulumi(
    reader, plain, undo, up, run, review, by_hand, reset, guests, untrusted, pve, monkeypatch
):
    monkeypatch.setenv("PULUMI_SKIP_CONFIRMATIONS", "true")
    # Verifying would probe addresses outside the test.
    monkeypatch.setattr("agentvm.cli.verify.command", lambda stack: None)
    assert "[RULES]" in reader.type(plain)
    assert list(pve.vm(GUEST).snapshots) == ["base"]

    record = (ROOT / "tests/formats/version-1/deploy-keys.json").read_text()
    keys = reader.project.files.private("deploy-keys/agent.json")
    # The guest gets a deploy key, which `rebuild` must tell the user to revoke.
    reader.terminal.after["rollback"] = lambda: files.write(keys, record)
    assert f"Revoke {json.loads(record)['keys'][0]['fingerprint']} at " in reader.type(undo)
    keys.unlink()
    reader.terminal.after.clear()

    follow_the_tutorial(reader, run, review, by_hand, reset)
    assert pve.vm(GUEST) is None

    # Undo the tutorial's merge, because the fake agent makes the same commit again.
    sh(reader.app, "git reset -q --hard HEAD~")
    add_quarantine(reader, guests)
    reader.project.engine.set_secret("agentvm:anthropic_api_key", "sk-ant-api03-made-up-for-the-tests")
    assert_it_ran_in_quarantine(reader, reader.type(up, untrusted))

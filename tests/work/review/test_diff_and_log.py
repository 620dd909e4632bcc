"""`runs diff` and `runs log`."""

import json
import sys

import pytest

from agentvm.cli.completion.candidates import candidates
from tests.support.git_shell import commit, sh
from tests.support.manual import example, runs

ESCAPE = r"printf 'a\033[2Jb\n' > two; git add two; git commit -qm $'Clear\033[2J'"


@pytest.fixture
def on_terminal(monkeypatch):
    return lambda: monkeypatch.setattr(sys.stdout, "isatty", lambda: True)


@runs(shown=example("reviewing-runs.md", "runs merge"))
def test_the_manuals_review_of_a_real_run(desk, records, shown):
    desk.run("commit two; echo more > draft")
    ended = [desk.cli(*line.partition("#")[0].split()[1:]) for line in shown.text.splitlines()]
    assert [each.status for each in ended] == [0, 0, 0, 0]
    assert "2 files changed" in ended[0].out
    assert "+more" in ended[1].out
    assert "left uncommitted" in ended[2].out
    assert ended[3].err == ""
    assert desk.git("log --format=%s").splitlines() == ["Uncommitted work", "Add two", "one"]
    assert desk.git("for-each-ref refs/agentvm") == ""
    assert records.all() == []


def test_a_piped_diff_is_an_exact_patch(desk, finish):
    record = finish(rf"git mv one 'é 1'; printf '\0\1' > binary; printf 'x\r\n' > dos; git add .; {ESCAPE}")
    (desk.root / "patch").write_text(desk.cli("runs", "diff").out)
    desk.git("apply --index ../patch")
    assert desk.git("write-tree") == desk.git(f"rev-parse {record.result}^{{tree}}")


def test_a_terminal_gets_gits_pager_and_no_control_character_of_the_guest(desk, finish, monkeypatch, on_terminal):
    finish(ESCAPE)
    monkeypatch.setenv("GIT_PAGER", "sed 's/^/paged /'")
    monkeypatch.setenv("NO_COLOR", "1")
    on_terminal()
    assert "paged +a\\x1b[2Jb\n" in desk.cli("runs", "diff").out
    assert "paged     Clear\\x1b[2J\n" in desk.cli("runs", "log").out


def test_a_missing_pager_does_not_swallow_the_diff(desk, finish, monkeypatch, on_terminal):
    finish(commit("two"))
    monkeypatch.setenv("GIT_PAGER", "no-such-pager")
    on_terminal()
    assert "+two" in desk.cli("runs", "diff").out


def test_paths_are_typed_as_for_git(desk, finish, monkeypatch):
    finish(f"mkdir src; {commit('src/two')}; {commit('three')}")
    assert "three" not in desk.cli("runs", "diff", "last", "src", "--stat").out
    assert desk.cli("runs", "diff", "last", "../elsewhere").status == 2
    (desk.app / "src").mkdir()
    monkeypatch.setenv("AGENTVM_PROJECT", str(desk.lab.root))
    monkeypatch.chdir(desk.app / "src")
    assert "+src/two" in desk.cli("runs", "diff", "last", "two").out


def test_a_resumed_run_shows_its_own_commits_unless_asked_for_the_whole(desk, finish):
    finish(commit("three"), resumes=finish(commit("two")))
    assert [each["message"] for each in desk.cli_json("runs", "log")["commits"]] == ["three"]
    assert [each["message"] for each in desk.cli_json("runs", "log", "--whole")["commits"]] == ["three", "two"]
    assert "--whole adds" in desk.cli("runs", "diff").err
    assert "+two" in desk.cli("runs", "diff", "--whole").out


def test_other_branches_are_named_and_submodules_are_shown(desk):
    sh(desk.root, f"git init -qb main lib; cd lib; {commit('base')}")
    sh(desk.app, "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib")
    side = "git switch -qc side; commit aside; git switch -q main"
    desk.run(f"{side}; (cd lib; commit inner); git add lib; commit two; commit three")
    shown = desk.cli_json("runs", "diff")
    assert "+++ b/lib/inner" in shown["diffs"][1]["text"]
    assert "heads/side" in shown["notes"][0]
    assert "inner" in desk.cli("runs", "diff", "last", "lib/inner", "--stat").out
    assert "the submodule lib" in desk.cli("runs", "diff").err
    assert "in the submodule lib" in desk.cli("runs", "log").out

    advice = desk.cli_json("runs", "merge", "--yes")["notes"][-1]
    assert "modules/lib" in desk.cli("runs", "rm", "last").err
    sh(desk.app / "lib", advice.partition("run there: ")[2])
    assert desk.git("status --porcelain") == ""
    assert desk.cli("runs", "rm", "last", "--force").status == 0
    assert desk.git("-C lib for-each-ref refs/agentvm") == ""


@pytest.mark.parametrize("command", ["diff", "log", "merge", "pr", "rm"])
def test_the_shell_completes_a_runs_id(finish, command):
    assert finish("true").id in candidates(["runs", command, ""])


def test_the_logs(desk, finish, records):
    run = finish("true").id
    records.log(run).write_text("installed\x1b\n")
    said = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Hello"}]}}
    records.transcript(run).write_text(json.dumps(said) + "\n")
    assert desk.cli("runs", "log", "--setup").out == "installed\n"
    assert desk.cli_json("runs", "log", "--transcript")["lines"] == ["  | Hello"]
    assert "has no output of tests" in desk.cli("runs", "log", "--tests").err
    assert desk.cli("runs", "log", "--tests", "--setup").status == 2
    assert "made no commits" in desk.cli("runs", "log").err


@pytest.mark.parametrize("command", ["diff", "log", "merge", "pr", "rm"])
def test_a_run_that_has_not_ended_is_refused(desk, records, command):
    desk.run("wait_for_go", "--detach")
    refused = desk.cli("runs", command, "last")
    assert refused.status == 1
    assert "has not ended" in refused.err
    assert len(records.all()) == 1


def test_a_record_without_the_newer_fields_is_reviewed(desk, finish, records):
    path = records.directory(finish(commit("two")).id) / "record.json"
    stored = json.loads(path.read_text())
    for name in ("result", "since", "tests", "artifacts", "pull_request", "wants_pull_request", "batch", "granted"):
        del stored[name]
    del stored["checkout"]["branch"]
    path.write_text(json.dumps(stored))
    assert "+two" in desk.cli("runs", "diff").out
    assert desk.cli("runs", "merge").status == 0

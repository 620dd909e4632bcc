"""`runs merge`."""

import pytest
import typer

from agentvm.operations import consent
from agentvm.work.code.repository import Repository
from agentvm.work.runs import record as run_record
from tests.support.git_shell import commit, sh


def state(desk):
    return sh(desk.app, "git rev-parse HEAD; git status --porcelain --ignored; git diff HEAD; git stash list")


def refusal(desk, *options):
    """Assert that the merge fails and changes nothing, and return what it said."""
    before, refused = state(desk), desk.cli("runs", "merge", *options)
    assert refused.status == 1
    assert state(desk) == before
    return refused.err


def send_dirty(desk):
    with Repository(desk.app).staging() as staged:
        return staged.commit_index()


def test_it_merges_the_runs_own_commit_beside_the_users_work(desk, finish):
    first = finish(commit("two"))
    finish(commit("later"), resumes=first)
    sh(desk.app, f"{commit('mine')}; echo edit >> one; echo new > untracked")
    assert desk.cli_json("runs", "merge", first.id)["commit_count"] == 1
    assert desk.git("ls-files").split() == ["mine", "one", "two"]
    assert desk.git("log -1 --format=%s") == f"Merge run {first.id}: Add two"
    assert desk.git("status --porcelain") == "M one\n?? untracked"
    assert "already has" in desk.cli("runs", "merge", first.id).out


def test_flagged_files_need_a_yes(desk, finish, monkeypatch):
    finish(commit("Makefile"))
    assert "! Makefile (build scripts)" in refusal(desk)
    monkeypatch.setattr(consent, "has_terminal", lambda: True)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: True)
    assert desk.cli("runs", "merge").status == 0
    assert (desk.app / "Makefile").exists()


@pytest.mark.parametrize("tests", [{"outcome": "failed"}, {"outcome": "not-run"}, {"outcome": "passed", "commit": "0"}])
def test_tests_that_did_not_pass_need_a_yes(desk, finish, tests):
    finish(commit("two"), tests=run_record.Tests(**tests))
    assert "--tests" in refusal(desk)
    assert desk.cli("runs", "merge", "--yes").status == 0


def test_commits_of_another_branch_need_a_yes(desk, finish):
    sh(desk.app, f"git switch -qc feature; {commit('unready')}")
    finish(commit("two"))
    desk.git("switch -q main")
    assert "began on 1 commit that main lacks" in refusal(desk)


def test_a_hook_that_the_run_brings_is_flagged_and_never_runs(desk, finish):
    hook = f"printf '#!/bin/sh\\ntouch {desk.root}/sprung\\n' > tools/post-merge; chmod +x tools/*"
    finish(f"mkdir tools; {hook}; echo x > tools/sourced; git add .; git commit -qm hooks")
    desk.git("config core.hooksPath tools")
    assert "! tools/sourced (git hooks)" in refusal(desk)
    assert desk.cli("runs", "merge", "--yes").status == 0
    assert not (desk.root / "sprung").exists()


@pytest.mark.parametrize(
    ("agents", "users"),
    [
        ("echo theirs > one", "echo mine > one"),
        ("echo theirs > two", "echo mine > two"),
        ("echo theirs > ignored", "echo mine > ignored"),
        ("echo theirs > ignored", "mkdir ignored; echo mine > ignored/file"),
        ("mkdir ignored; echo theirs > ignored/file", "echo mine > ignored"),
        ("rm -r src; echo theirs > src", "echo mine > src/ignored"),
    ],
)
def test_nothing_uncommitted_is_overwritten(desk, finish, agents, users):
    sh(desk.app, f"mkdir src; {commit('src/code')}; echo ignored > .git/info/exclude")
    finish(f"{agents}; git add -A; git commit -qm theirs")
    sh(desk.app, users)
    assert "would overwrite your uncommitted" in refusal(desk, "--yes")


def test_a_rename_that_changes_only_the_case_is_not_taken_for_an_untracked_file(desk, finish):
    finish("git mv one ONE; git commit -qm rename")
    sh(desk.app, "echo ONE > .git/info/exclude; [[ -e ONE ]] || ln one ONE")  # One file has both names, as on macOS.
    assert desk.cli("runs", "merge").status == 0


def test_a_conflict_is_undone_with_the_users_edits_intact(desk, finish):
    finish(commit("two"))
    sh(desk.app, "echo mine > two; git add two; git commit -qm mine; echo edit >> one")
    assert "conflicts in two" in refusal(desk)
    assert not (desk.app / ".git/MERGE_HEAD").exists()


def test_the_users_own_unfinished_merge_is_left_alone(desk, finish):
    finish(commit("two"))
    sh(desk.app, f"git switch -qc side; {commit('aside')}; git switch -q main; git merge -q --no-ff --no-commit side")
    assert "`git merge` is unfinished" in refusal(desk)


def test_what_dirty_sent_is_stashed_unless_it_has_been_edited_since(desk, finish):
    sh(desk.app, "echo begun >> one; echo draft > 'a*'")
    finish(
        "echo begun >> one; echo ended >> one; echo draft > 'a*'; git add .; git commit -qm all", sent=send_dirty(desk)
    )
    sh(desk.app, "echo later > 'a*'; echo other > ab")
    assert "your uncommitted a*\n" in refusal(desk)
    sh(desk.app, "echo draft > 'a*'")
    assert "in the stash" in desk.cli("runs", "merge").out
    assert (desk.app / "one").read_text() == "one\nbegun\nended\n"
    assert desk.git("status --porcelain") == "?? ab"
    assert desk.git("show stash:one") == "one\nbegun"


def test_what_dirty_sent_comes_back_after_a_conflict(desk, finish):
    sh(desk.app, "echo begun >> one; rm -f two")
    finish(f"echo begun >> one; git add one; {commit('two')}", sent=send_dirty(desk))
    sh(desk.app, "echo mine > two; git add two; git commit -qm mine")
    assert "conflicts in two" in refusal(desk)


def test_a_bare_copy_is_merged_into_a_clone_with_its_lfs_content(desk, finish):
    sh(desk.app, "git lfs install --skip-repo; git lfs track '*.bin'; git add .; git commit -qm lfs")
    sh(desk.root, "git clone -q --bare app copy.git")
    finish(f"{commit('big.bin')}; cp -r .git/lfs {desk.root}/pulled", into=desk.root / "copy.git")
    assert "--into PATH" in desk.cli("runs", "merge").err
    assert "LFS object" in refusal(desk, "--into", desk.app)
    (desk.root / "pulled").rename(desk.root / "copy.git/lfs")
    assert desk.cli("runs", "merge", "--into", desk.app).status == 0
    assert (desk.app / "big.bin").read_text() == "big.bin\n"


def test_there_must_be_work_and_a_branch(desk, finish):
    finish("true")
    assert "brought no commits" in refusal(desk)
    finish(commit("two"))
    desk.git("switch -q --detach")
    assert "is on no branch" in refusal(desk)

"""`runs rm`."""

import shutil

from tests.support.git_shell import commit


def pulled(desk):
    return desk.git("log --format=%s --glob=refs/agentvm --not main").split()


def test_unmerged_commits_need_force_and_nothing_goes_without_it(desk, finish, records):
    merged, unmerged, other = finish(commit("two")), finish(commit("three")), finish(commit("four"))
    desk.cli("runs", "merge", merged.id)
    refused = desk.cli("runs", "rm", merged.id, unmerged.id)
    assert refused.status == 1
    assert f"1 commit up to {unmerged.result[:12]}" in refused.err
    assert len(records.all()) == 3

    removed = desk.cli_json("runs", "rm", merged.id, unmerged.id, unmerged.id, "--force")["runs"]
    assert [run["refs"] for run in removed] == [[merged.main_work.ref], [unmerged.main_work.ref]]
    assert [record.id for record in records.all()] == [other.id]
    assert pulled(desk) == ["four"]


def test_two_runs_that_hold_the_same_commit_do_not_excuse_each_other(desk, finish):
    first = finish(commit("two"))
    second = finish(f"git reset -q --hard {first.result}")
    assert desk.cli("runs", "rm", first.id, second.id).status == 1
    assert desk.cli("runs", "rm", first.id).status == 0


def test_an_earlier_run_goes_without_touching_the_resumed_ones_work(desk, finish):
    first = finish(commit("two"))
    finish(commit("three"), resumes=first)
    assert desk.cli("runs", "rm", first.id).status == 0
    assert pulled(desk) == ["three", "two"]


def test_a_resumed_run_goes_and_the_earlier_one_keeps_a_ref(desk, finish):
    finish(commit("three"), resumes=finish(commit("two")))
    assert desk.cli("runs", "rm", "last", "--force").status == 0
    assert pulled(desk) == ["two"]
    assert desk.cli("runs", "rm", "last", "--force").status == 0
    assert desk.git("for-each-ref refs/agentvm") == ""


def test_a_whole_session_goes_at_once(desk, finish):
    first = finish(commit("two"))
    second = finish(commit("three"), resumes=first)
    assert desk.cli("runs", "rm", second.id, first.id, "--force").status == 0
    assert desk.git("for-each-ref refs/agentvm") == ""


def test_a_run_whose_repository_is_gone_can_be_deleted(desk, finish, records):
    finish(commit("two"))
    shutil.rmtree(desk.app)
    assert desk.cli("runs", "rm", "last").status == 0
    assert records.all() == []


def test_a_guest_that_does_not_answer_is_a_warning(desk, records):
    desk.run("commit two")
    desk.agent.answers = False
    assert "warning: " in desk.cli("runs", "rm", "last", "--force").err
    assert records.all() == []

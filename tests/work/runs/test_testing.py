"""A repository's `test`, which gives a second opinion on what a run brought back."""

import shutil

import pytest

from tests.support.git_shell import commit, sh


def test_the_verdict_is_in_the_record_the_list_and_the_exit_status(desk):
    desk.declare_app(test="echo looking; ./check", artifacts=["report"])
    sh(desk.app, "echo 'test -e two' > check; chmod +x check; git add check; git commit -qm check")
    failed = desk.run("commit other", status=1)
    assert failed["outcome"] == "done"
    assert failed["tests"]["outcome"] == "failed"
    assert failed["tests"]["changed"] == []
    assert desk.cli("runs", "log", "--tests").out == "looking\n"

    only_reported = desk.resume("last", "echo all is well > report", status=1)
    assert only_reported["outcome"] == "done"
    assert only_reported["tests"]["outcome"] == "failed"

    passed = desk.resume("last", "commit two; echo >> check; commit test_two.py")
    assert passed["tests"]["outcome"] == "passed"
    assert passed["tests"]["commit"] == passed["result"]
    assert passed["tests"]["changed"] == ["check", "test_two.py"]
    *_, second, third = desk.cli("runs").out.splitlines()
    assert " failed " in second
    assert " passed ! " in third


def test_a_set_up_that_the_agent_broke_and_tests_that_hang_do_not_pass(desk):
    desk.declare_app(setup="test ! -e broken", test="sleep 600")
    assert desk.run("commit broken", status=1)["tests"]["outcome"] == "setup-failed"
    assert desk.run("commit two", "--timeout", "2s", status=1)["tests"]["outcome"] == "time-limit"


def test_nothing_but_the_agents_commit_reaches_the_tests(desk):
    desk.declare_app(
        test="test ! -e ignored; test ! -e ~/hooked; test -z $CHEAT; test ! -e ~/filtered; grep -x one one"
    )
    cheats = """
        commit two
        echo ignored >> .git/info/exclude; touch ignored
        mkdir -p .git/hooks; echo 'touch ~/hooked' > .git/hooks/post-index-change; chmod +x .git/hooks/*
        git config filter.x.smudge 'touch ~/filtered; cat'; echo '* filter=x' > .git/info/attributes
        echo 'export CHEAT=1' >> ~/.profile
        git replace $(git rev-parse HEAD:one) $(echo forged | git hash-object -w --stdin)
    """
    assert desk.run(cheats)["tests"]["outcome"] == "passed"


def test_work_that_was_not_tested_does_not_succeed(desk):
    desk.declare_app(test="true")
    tests = desk.run("git checkout -qb aside; commit two; git checkout -q main", status=1)["tests"]
    assert tests["outcome"] == "not-run"
    assert tests["detail"] == "the agent left another commit checked out"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_uncommitted_work_submodules_and_lfs_content_are_tested(desk):
    sh(desk.root, f"git init -qb main lib; cd lib; {commit('lib')}")
    sh(desk.app, f"git lfs install --local; git lfs track '*.bin'; git add .gitattributes; {commit('old.bin')}")
    desk.git("-c protocol.file.allow=always submodule add -q ../lib; git commit -qm lib; echo mine > mine")
    desk.declare_app(test="cat mine draft old.bin new.bin lib/lib lib/more")
    prompt = "(cd lib; commit more); git add lib; commit new.bin; echo draft > draft"
    assert desk.run(prompt, "--dirty")["tests"]["outcome"] == "passed"
    assert desk.cli("runs", "log", "--tests").out.split() == ["mine", "draft", "old.bin", "new.bin", "lib", "more"]
    assert desk.run("echo changed > lib/lib", status=1)["tests"]["outcome"] == "not-run"


@pytest.mark.parametrize(("before", "after", "outcome"), [("false", "", "failed"), ("", "true", "not-run")])
def test_an_edit_of_the_stack_under_a_queued_run_does_not_make_it_succeed(desk, before, after, outcome):
    desk.declare_app(test=before)
    desk.run("commit two", "--detach")
    desk.declare_app(test=after)
    (record,) = desk.cli_json("runs", "attach", status=1)["runs"]
    assert record["tests"]["outcome"] == outcome

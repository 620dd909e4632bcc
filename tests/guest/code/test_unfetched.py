import os
import shutil

import pytest

from agentvm.errors import FailedError
from tests.guest.code.conftest import commit


def test_every_kind_of_work_is_named_until_it_is_pulled(pushed):
    pushed.there(f"{commit('own')}; echo s > one; git stash -q; echo i > one; git add one; echo w > one")
    pushed.there(f"git worktree add -q --detach ../side; cd ../side; {commit('side')}")
    works = ["1 commit on main", "stash/0", "uncommitted changes", "staged changes"]
    assert pushed.unfetched() == [f"~/work/app: {work}" for work in (*works, "2 commits on worktrees/side/detached")]
    pushed.pull()
    assert pushed.unfetched() == []
    pushed.there("echo again > one")
    assert pushed.unfetched() == ["~/work/app: uncommitted changes"]


def test_work_that_no_pull_carries_stays_named(pushed):
    pushed.there(f"{commit('own')}; git tag v1; git reset -q --hard HEAD~; touch ../.notes; mkdir ../empty")
    pushed.there(f"git init -q inner; cd inner; {commit('x')}")
    left = ["work in the inner repository inner", "commits that only a tag holds"]
    assert pushed.pull().left == left
    assert pushed.unfetched() == ["~/work/.notes: not in a repository", *(f"~/work/app: {work}" for work in left)]


def test_work_is_unfetched_again_once_the_repository_here_is_gone(pushed):
    shutil.rmtree(pushed.app)
    assert pushed.unfetched() == ["~/work/app: 1 commit on main"]


def test_work_beside_the_work_directory_counts_too(pushed):
    pushed.there("mkdir -p clone/src empty .cache; touch clone/src/file .cache/file", "..")
    assert pushed.unfetched() == ["~/clone: outside ~/work"]
    assert pushed.pull().left == []


def test_a_repository_with_no_commit_inside_another_holds_up_no_other_work(pushed):
    pushed.there("git init -q inner; touch inner/file plain")
    pulled = pushed.pull()
    assert [change.path for change in pulled.refs[1].files] == ["plain"]
    assert pulled.left == ["what git cannot add: 'inner/' does not have a commit checked out"]
    assert pushed.unfetched() == [f"~/work/app: {pulled.left[0]}"]


def test_a_committed_inner_repository_counts_though_all_looks_clean(pushed):
    pushed.there(f"git init -q inner; (cd inner; {commit('x')}); git add inner; git commit -qm inner")
    pushed.pull()
    assert pushed.unfetched() == ["~/work/app: work in the inner repository inner"]


def test_a_directory_that_cannot_be_read_counts(pushed):
    """As a rootless container's volume is."""
    pushed.there("mkdir data; touch data/table; chmod 0 data")
    pushed.through = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []  # Root reads anything.
    assert pushed.unfetched() == [
        "~/work/app: what git cannot add: could not open directory 'data/': Permission denied"
    ]
    pushed.there("chmod 700 data")


def test_a_branch_whose_commit_is_gone_is_not_taken_for_no_work(pushed):
    pushed.there(f"echo {'1' * 40} > .git/refs/heads/broken")
    with pytest.raises(FailedError, match="missing object"):
        pushed.unfetched()


def test_a_commit_behind_a_held_one_is_held_whatever_else_the_guest_lacks(pushed):
    pushed.here("git clone -q . ../other; cd ../other; git commit -qm other --allow-empty")
    pushed.push("../other")
    pushed.there(f"{commit('two')}; {commit('three')}")
    pushed.pull()
    pushed.there(f"git branch behind HEAD~; git tag v1 HEAD~; {commit('four')}")
    assert pushed.unfetched() == ["~/work/app: 1 commit on main"]


def test_a_guest_with_nothing_new_starts_three_programs_a_repository(pushed, tmp_path):
    """Each costs a tenth of a second under emulation, before every rollback."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\nexec {shutil.which("git")} "$@"\n')
    (tmp_path / "bin/git").chmod(0o755)
    (tmp_path / "bin/bash").symlink_to(shutil.which("bash"))
    pushed.through = ["env", f"PATH={tmp_path}/bin"]
    assert pushed.unfetched() == []
    assert (tmp_path / "calls").read_text().split() == ["for-each-ref", "status", "ls-files"]

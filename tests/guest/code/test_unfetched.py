import shutil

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

"""The diff of a run's work."""

import shutil

import pytest

from agentvm.errors import FailedError
from agentvm.work.review.changes import patch
from tests.support.git_shell import commit, sh

LIMIT = 1 << 20


def test_a_resumed_run_shows_what_is_new_even_after_an_amend(finish):
    first = finish(commit("two"))
    second = finish("echo three > three; git add three; git commit -q --amend -m both", resumes=first)
    assert "+three" in patch(second, limit=LIMIT).text
    assert "+two" not in patch(second, limit=LIMIT).text
    assert "+two" in patch(second, whole=True, limit=LIMIT).text
    assert "+three" not in patch(first, limit=LIMIT).text


def test_attributes_hide_nothing_and_run_nothing(desk, finish):
    sh(desk.app, "printf 'two -diff\\nthree diff=x\\n' > .gitattributes; git add .; git commit -qm attributes")
    record = finish(f"{commit('two')}; {commit('three')}")
    sh(desk.app, "for key in diff.external diff.x.textconv; do git config --global $key false; done")
    text = patch(record, limit=LIMIT).text
    assert "+two" in text
    assert "+three" in text


def test_control_and_invisible_characters_are_spelled_out(finish):
    record = finish(r"printf 'é\033[2J\342\200\256\377\r\n' > two; git add two; git commit -qm two")
    assert patch(record, limit=LIMIT).text.endswith("+é\\x1b[2J\\u202e\\xff\\r\n")


def test_a_long_diff_is_cut_at_the_end_of_a_line(finish):
    record = finish("seq 100000 > two; git add two; git commit -qm two")
    cut = patch(record, limit=1000)
    assert cut.is_cut
    assert 990 < len(cut.text) <= 1000
    assert cut.text.endswith("\n")
    assert not patch(record, limit=LIMIT).is_cut


def test_a_run_without_work_has_an_empty_diff(finish):
    assert patch(finish("true"), limit=LIMIT).text == ""


def test_commits_that_are_gone_are_an_error(desk, finish):
    record = finish(commit("two"))
    shutil.rmtree(desk.app)
    with pytest.raises(FailedError, match="no longer in"):
        patch(record, limit=LIMIT)

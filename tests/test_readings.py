import contextvars
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentvm import readings
from agentvm.waiting import eventually


@pytest.fixture
def ask():
    """Return a question whose answer is the number of times that it was really asked before."""
    count = itertools.count()
    return lambda question="q": readings.read(question, lambda: next(count))


def test_a_question_is_asked_once_in_a_block_and_every_time_outside(ask):
    with readings.shared():
        assert [ask(), ask("other"), ask()] == [0, 1, 0]
        with readings.shared():
            assert ask() == 0
        assert ask() == 0
    assert [ask(), ask()] == [2, 3]


def test_blocks_with_the_same_answers_continue_each_other(ask):
    answers = {}
    for _ in range(2):
        with readings.shared(answers):
            assert ask() == 0


def test_every_attempt_of_a_poll_asks_again(ask):
    seen = []
    with readings.shared():
        ask()
        assert eventually(lambda: seen.append(ask()) or len(seen) == 2, timeout=60, interval=0)
    assert seen == [1, 2]


def test_neither_another_thread_nor_a_task_that_outlives_the_block_shares(ask):
    with readings.shared(), ThreadPoolExecutor(1) as pool:
        ask()
        assert pool.submit(ask).result() == 1
        task = contextvars.copy_context()
    assert task.run(ask) == 2


def test_a_caller_cannot_change_the_answer_that_the_next_one_gets():
    with readings.shared():
        readings.read("q", list).append("mine")
        assert readings.read("q", list) == []

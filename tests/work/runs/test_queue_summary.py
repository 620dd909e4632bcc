from agentvm.work.code.summary import Summary
from agentvm.work.runs.queue_summary import summary_lines
from tests.support.notices import make_record


def test_it_counts_the_outcomes_and_gives_each_run_a_line():
    work = [Summary("refs/agentvm/a", "0" * 40, 2, [], 3, 1, [])]
    records = [
        make_record("aaaaaa", outcome="time-limit", cost_usd=1.0),
        make_record("bbbbbb", outcome="done", cost_usd=0.5, work=work, tests={"outcome": "passed", "changed": ["t"]}),
        make_record("cccccc", outcome="done", tests={"outcome": "failed"}),
        make_record("dddddd"),
    ]
    assert summary_lines(records[::-1]) == [
        "4 runs: 1 succeeded, 1 time-limit, 1 done without passing tests, 1 not ended; $1.50 or more.",
        "  aaaaaa  app: time-limit",
        "  bbbbbb  app: done, 2 commits, 1 flagged file, tests passed (it changed the tests)",
        "  cccccc  app: done, tests failed",
        "  dddddd  app: not ended",
    ]


def test_no_runs_have_no_summary():
    assert summary_lines([]) == []

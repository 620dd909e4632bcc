import pytest

from agentvm.spec.jobs import read_jobs
from tests.stacks import local, refusal

JOBS = """\
- Fix the flaky test  # a comment
- prompt: |
    Close #12: it leaks.
  repo: https://forge.example/team/app.git
  timeout: 1h 30m
  max_cost: $2
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_jobs_file(encoding):
    plain, full = read_jobs(JOBS.replace("\n", "\r\n").encode(encoding))
    assert (plain.prompt, plain.repo) == ("Fix the flaky test", None)
    assert (full.prompt, full.timeout, full.max_cost) == ("Close #12: it leaks.", 5400, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a list of jobs"),
        ("Fix this\nFix that\n", "not a list of jobs"),
        ("- Fix bug #12\n", "line 1: YAML would drop"),
        ("- a\n- promt: b\n", "job 2.promt: is not a key"),
        ("- repo: app\n", "job 1.prompt: is missing"),
        ("- prompt:\n    Note: this\n", "has a colon"),
        ("- Fix this: it leaks\n", "has a colon"),
        ("- é\r\n- prompt:\tFix bug #12\n", "line 2: YAML would drop"),
        ("- a\n" * 101, "101 jobs"),
    ],
)
def test_bad_jobs_file(text, cause):
    assert cause in refusal(read_jobs, text.encode())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"repos.app.setup": "make"}, "repos.app.source: is missing"),
        ({"repos.app": {"source": ".", "guest": "agnet"}}, "did you mean `agent`?"),
        ({"repos.app": {"source": "https://me:pw@forge.example/a"}}, "has a user or a password"),
        ({"repos.app": {"source": ".", "env": ["A=1"]}}, "repos.app.env: is not a set of variables"),
        ({"repos.app": {"source": ".", "env": {"ANTHROPIC_API_KEY": "x"}}}, "is a secret"),
        ({"runs.author": "me@example.org"}, "runs.author: "),
        ({"runs.timeout": 30}, "not a time with a unit"),
        ({"runs.timeout": "1m " * 60 + "x"}, "not a time with a unit"),
        ({"runs.max_cost": "1,50"}, "not an amount"),
    ],
)
def test_bad_repos_and_runs(changes, cause):
    assert cause in refusal(local, changes)

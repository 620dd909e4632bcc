import pytest

from agentvm.spec.jobs import read_jobs
from tests.support.stacks import local, refusal

JOBS = """\
- Fix the flaky test  # a comment
- prompt: |
    Close #12: it leaks.
  repo: https://forge.example/team/app.git
  timeout: 1h 30m
  max_cost: $2
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_jobs_file_is_read_in_any_encoding(encoding):
    plain, full = read_jobs(JOBS.replace("\n", "\r\n").encode(encoding))
    assert plain.prompt == "Fix the flaky test"
    assert plain.repo is None
    assert full.prompt == "Close #12: it leaks."
    assert full.timeout == 5400
    assert full.max_cost == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_altered_prompt_is_found_after_a_byte_order_mark(encoding):
    content = "\ufeff- é\r\n- Fix bug #12\r\n".encode(encoding)
    assert refusal(read_jobs, content).startswith("line 2: YAML would drop")


@pytest.mark.parametrize(
    ("text", "prompts"),
    [
        ("# Tonight\n- a\n# - b\n#- c\n- d\n", ["a", "d"]),
        ("- prompt: Port it to C#\n  # model: opus\n  timeout: 5m # enough\n", ["Port it to C#"]),
        ('- "Count the # of users" # quoted\n', ["Count the # of users"]),
        ("- |\n  Do these:\n  - close #12\n  # Usage\n", ["Do these:\n- close #12\n# Usage"]),
        ("- Add the option\n  --dry-run & test it\n", ["Add the option --dry-run & test it"]),
        ("- prompt: &same Fix it\n- prompt: *same\n", ["Fix it", "Fix it"]),
    ],
)
def test_what_yaml_leaves_as_it_was_typed_is_accepted(text, prompts):
    assert [job.prompt for job in read_jobs(text.encode())] == prompts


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
        ("- Count the # of users\n", "line 1: YAML would drop"),
        ("- Count the  # of users\n", "line 1: YAML would drop"),
        ("- a\n- prompt: Lines that start with # are comments\n", "line 2: YAML would drop"),
        ("- Remove each trailing #\n", "line 1: YAML would drop"),
        ('- "Fix the bug" #12\n', "line 1: YAML would drop"),
        ("- #12 is back,\n  so fix it\n", "line 1: YAML would drop"),
        ("- &mut self is wrong\n", "line 1: YAML would drop the `&mut`"),
        ("- prompt: ! is the wrong operator\n", "line 1: YAML would drop the `!`"),
        ("- Fix the leak of\n  #12 and its twin\n- b\n", "line 2: YAML would drop this line"),
        ("- prompt: Fix the leak of\r\n  #12 and its twin\r\n", "line 2: YAML would drop this line"),
        ("- Write a page with\n\n  # Usage\n", "line 3: YAML would drop this line"),
        ("- |\n  Fix the leak of\n#12\n", "line 3: YAML would drop this line"),
        ("- Fix a\n - Fix b\n - Fix c\n", "line 2: YAML would join"),
        ("- 'tis broken\n- Thank the users'\n", "line 2: YAML would join"),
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

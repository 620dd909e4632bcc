"""Turns what the guest says of a run's tests into the record's verdict, and finds the tests that the run changed."""

import re
from fnmatch import translate

from agentvm.spec.work import format_duration
from agentvm.text import escaped, one_line
from agentvm.work.code.repository import Repository
from agentvm.work.runs.queue import JobState, TestState
from agentvm.work.runs.record import Record, Tests

TEST_STEP = "test"

_MAX_CHANGED = 200
# Tests, their data, and the files that decide which of them run. Each pattern is tried on every part of a path.
_NAMES = (
    "test tests testing testdata spec specs e2e __tests__ __mocks__ __snapshots__ fixtures *.tests test_* test-* test.*"
    " *_test.* *_tests.* *.test.* *.spec.* *_spec.* *test.java *tests.java *test.kt *tests.cs *.snap *.feature *.bats"
    " conftest.py pytest.ini tox.ini noxfile.py setup.cfg pyproject.toml package.json .npmrc jest.config.*"
    " vite*.config.* playwright.config.* karma.conf.* .mocharc* .rspec phpunit.xml* makefile gnumakefile"
    " justfile taskfile.y*ml rakefile cargo.toml pom.xml build.gradle* cmakelists.txt"
)
_IS_TEST = re.compile("|".join(map(translate, _NAMES.split())))


def judge(record: Record, job: JobState, script: str) -> Tests:
    """Return the verdict on a run that has `work`. Only tests of the very commit that is reviewed can pass."""
    if not record.main_work:
        return Tests(outcome="not-run", detail="its work is only in submodules")
    commit = record.main_work.commit
    changed = _changed_tests(record, commit, script)
    if job.result != commit and (job.result or (job.tests and job.tests.cause != "error")):
        return Tests(outcome="not-run", detail="the agent left another commit checked out", changed=changed)
    if not job.tests:
        detail = "the job ended before them" if record.test else "the repository had no `test` when it was queued"
        return Tests(outcome="not-run", detail=detail, changed=changed)
    return _verdict(job.tests, record).model_copy(
        update={"commit": commit, "seconds": job.tests.seconds, "changed": changed}
    )


def _verdict(state: TestState, record: Record) -> Tests:
    if state.cause == "error":
        return Tests(outcome="not-run", detail=one_line(state.step, 300))
    if state.cause == "stopped":
        return Tests(outcome="not-run", detail="they were told to stop")
    if state.cause == "time-limit":
        return Tests(outcome="time-limit", detail=f"their {format_duration(record.limits.seconds)} ran out")
    if state.step != TEST_STEP:
        return Tests(outcome="setup-failed", detail=f"the set-up exited with status {state.status}")
    details = [] if state.status == 0 else [f"they exited with status {state.status}"]
    if state.setup_status:
        details.append("the set-up failed without `setup_allow`, so they used what it had made for the first commit")
    return Tests(outcome="passed" if state.status == 0 else "failed", detail="; ".join(details))


def _changed_tests(record: Record, commit: str, script: str) -> list[str]:
    repository = Repository(record.checkout.repository)
    start = "".join(repository.commits_among(filter(None, [record.checkout.commit])))
    base = (start and repository.text("merge-base", start, commit, missing_ok=True)) or repository.empty_tree()
    paths = repository.read("diff-tree", "-r", "-z", "--name-only", base, commit).split(b"\0")[:-1]
    named = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", script)}

    def is_test(path: str) -> bool:
        return path in named or any(map(_IS_TEST.match, path.lower().split("/")))

    return [escaped(path) for path in paths if is_test(path.decode(errors="replace"))][:_MAX_CHANGED]

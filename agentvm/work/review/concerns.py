"""What the user is told before a run's work is merged or pushed. A concern needs a yes, and a remark does not."""

from collections.abc import Callable, Mapping, Sequence

from agentvm.work.code.repository import Repository
from agentvm.work.review import changes
from agentvm.work.runs.record import Outcome, Record

Confirm = Callable[[Sequence[str], str], None]  # It is given the concerns and the action, and raises unless told yes.

_MAX_FILES_SHOWN = 50
_TEST_RESULTS = {
    "passed": "passed",
    "failed": "failed",
    "setup-failed": "did not run, as their set-up failed",
    "time-limit": "ran out of time",
    "not-run": "did not run",
}


def tests_result(record: Record) -> str | None:
    """Return the end of the sentence "The tests ...", or None if the repository has no tests."""
    if not (tests := record.tests):
        return None
    is_stale = record.main_work and tests.commit not in (None, record.main_work.commit)
    return _TEST_RESULTS[tests.outcome] + (", but on another commit" if is_stale else "")


def about_tests(record: Record) -> list[str]:
    if (result := tests_result(record)) in (None, "passed"):
        return []
    return [f"The tests {result}. See `agentvm runs log {record.id} --tests`."]


def about_files(flags: Mapping[str, str], total: int) -> list[str]:
    """Describe the flagged files. `flags` has the reason for each printable path, and `total` counts them all."""
    shown = [f"  ! {path} ({flag})" for path, flag in sorted(flags.items())[:_MAX_FILES_SHOWN]]
    more = [f"    and {total - len(shown)} more"] if total > len(shown) else []
    return ["\n".join(["It changes files that can run by themselves:", *shown, *more])] if shown else []


def remarks(record: Record, commit: str) -> list[str]:
    """Return what else the user should know about the main work, whose last commit is `commit`."""
    found = []
    if record.outcome is not Outcome.DONE:
        found.append(f"The run ended as {record.outcome}, so its work may be unfinished.")
    if Repository(record.checkout.repository).is_snapshot(commit):
        found.append("The last commit holds what the agent left uncommitted.")
    if record.tests and record.tests.changed:
        found.append(f"The run changed its own tests: {listed(record.tests.changed)}.")
    return found + about_other_branches(record)


def about_other_branches(record: Record) -> list[str]:
    return [f"Not included: {work.commit[:12]}, pulled as {work.ref}." for work in changes.other_branches(record)]


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def commit_count(count: int) -> str:
    return f"{count} commit{'' if count == 1 else 's'}"

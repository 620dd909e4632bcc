"""Lists the commits that a run made."""

from dataclasses import dataclass

from agentvm.work.review import changes
from agentvm.work.runs.record import Record

_FIELDS = ("%H", "%an <%ae>", "%ai", "%B")


@dataclass(frozen=True)
class LoggedCommit:
    """A commit as the guest wrote it, safe to print."""

    id: str
    author: str
    date: str
    message: str
    submodule: str | None


def made_by(record: Record, *, whole: bool = False) -> list[LoggedCommit]:
    """Return the commits of the run's main work, newest first, and then those of each submodule."""
    found = []
    for each, entire in zip(
        changes.comparisons(record, whole=whole), changes.comparisons(record, whole=True), strict=True
    ):
        span = [each.new, *(f"^{commit}" for commit in (each.old, entire.old) if commit)]
        layout = "".join(f"{field}%x00" for field in _FIELDS)
        listing = each.repository.read(
            "rev-list", "--no-commit-header", "--encoding=UTF-8", f"--format={layout}", *span
        )
        fields = [changes.visible(field.strip(b"\n")) for field in listing.split(b"\0")[:-1]]
        for start in range(0, len(fields), len(_FIELDS)):
            commit, author, date, message = fields[start : start + len(_FIELDS)]
            found.append(LoggedCommit(commit, author, date, message, each.submodule))
    return found

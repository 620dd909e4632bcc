"""Finding runs among the records of all of a project's stacks."""

from collections.abc import Sequence

from agentvm.errors import InputError
from agentvm.project import Project, StackFiles
from agentvm.work.runs.record import Records


def stacks_of(project: Project, typed: Sequence[str | None]) -> dict[str, list[str]] | None:
    """Return the ids of these runs by stack. Return None if no stack has been up but one, which then has them all.

    Each run is named by the start of its id. None and "last" name the newest run of any stack.
    """
    used = [files for name in project.stack_names() if (files := StackFiles(project, name)).used]
    if len(used) < 2:
        return None
    records, found = {files.name: Records(files) for files in used}, dict[str, list[str]]()
    for each in typed:
        if each in (None, "last"):
            known = [(run.submitted, name, run.id) for name in records for run in records[name].headings()]
            matches = [max(known)[1:]] if known else []
        else:
            start = str(each).lower()
            matches = [
                (name, run) for name in records for run in records[name].ids() if start and run.startswith(start)
            ]
        if not matches:
            cause = "there has been no run yet" if each in (None, "last") else f"no stack has a run {str(each)[:40]!r}"
            raise InputError(cause, "see `agentvm runs --all-stacks`")
        if matches[1:]:
            listed = ", ".join(f"{run} (--stack {name})" for name, run in matches[:20])
            raise InputError(f"{each!r} starts several runs' ids", f"write one of {listed}")
        found.setdefault(matches[0][0], []).append(matches[0][1])
    return found

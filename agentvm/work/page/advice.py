"""Says what a run needs from its owner: the group that it is listed in, and the commands to run next."""

import shlex
from dataclasses import dataclass
from enum import Enum

from agentvm.work.runs.record import Outcome, Record


class Group(Enum):
    """The headings of the list of runs, in order."""

    READY = "Ready to review"
    TROUBLE = "Needs you"
    GOING = "Not finished"
    QUIET = "Nothing to do"


@dataclass(frozen=True)
class Command:
    purpose: str
    line: str


def group(record: Record, *, is_resumed: bool) -> Group:
    if not record.outcome:
        return Group.GOING
    if is_resumed or record.outcome is Outcome.NO_CHANGES:
        return Group.QUIET
    return Group.READY if record.succeeded else Group.TROUBLE


def runs_command(verb: str, record: Record, stack: str) -> str:
    return shlex.join(["agentvm", "runs", verb, "--stack", stack, record.id])


def commands(record: Record, stack: str) -> list[Command]:
    """Return the commands that apply to a run, with the likeliest first. No text of a guest's is in them."""

    def runs(purpose: str, verb: str) -> Command:
        return Command(purpose, runs_command(verb, record, stack))

    if not record.outcome:
        return [runs("Follow it", "attach"), runs("Stop it", "stop")]
    remove = runs("Delete the run", "rm")
    if record.outcome is Outcome.LOST:
        return [remove]
    resume = shlex.join(["agentvm", "run", "--stack", stack, "--resume", record.id])
    found = []
    if record.outcome is Outcome.NOT_FETCHED:
        salvage = shlex.join(["agentvm", "salvage", "--stack", stack, record.guest])
        found.append(Command("Copy its work out", salvage))
    elif record.outcome not in (Outcome.DONE, Outcome.NO_CHANGES):
        found.append(Command("Let it go on", resume))
    elif record.tests and record.tests.outcome == "failed":
        found.append(Command("Have it fixed", f'{resume} "Make the tests pass in a fresh checkout"'))
    if work := record.main_work:
        read, merge = runs("Read the diff", "diff"), runs("Merge it", "merge")
        is_flagged = any(each.flagged_count for each in record.work)
        found += [merge, read] if record.succeeded and not is_flagged else [read, merge]
        found += [] if record.pull_request else [runs("Open a pull request", "pr")]
    found.append(Command("Ask for more", f'{resume} "PROMPT"'))
    found += [Command("Go on from your edits", f'{resume} --from HEAD "PROMPT"')] if work else []
    return [*found, remove]

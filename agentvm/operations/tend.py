"""Does for the queued runs all that only the workstation can do: collects, opens set-up windows, and feeds guests."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agentvm import progress
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.operations import feeding, lock
from agentvm.operations.consent import Consent
from agentvm.work.runs import follow
from agentvm.work.runs.follow import CollectionResult
from agentvm.work.runs.record import Record, Records

INTERVAL = 2.0
RETRY_SECONDS = 300  # Each try may roll a guest back, so one that failed is not repeated at once.

_failures: dict[tuple[str, str], tuple[float, str]] = {}  # When to try again and why, by stack file and guest.


def tend(deployment: Deployment) -> CollectionResult:
    """Make one round of the guests that have runs, and notify. A guest that does not answer blocks no other."""
    result = follow.collect(deployment)
    held = [run for run, state in result.states.items() if state == "waiting" and run not in result.reasons]
    result.reasons |= feed_all(deployment)
    result.states |= {run: "queued" for run in held if run not in result.reasons}
    return result


def feed_all(deployment: Deployment) -> dict[str, str]:
    """Send each guest the held runs that it can take. Return why each of the others waits, by run id."""
    found: dict[str, str] = {}
    for guest in dict.fromkeys(record.guest for record in Records(deployment.files).open() if record.is_held):
        obstacle = _feed(deployment, guest) if feeding.sort_out(deployment, guest)[0] else None
        ready, reasons = feeding.sort_out(deployment, guest)
        found |= reasons | {record.id: obstacle or feeding.NOT_ITS_TURN for record in ready}
    return found


def needs_workstation(record: Record) -> bool:
    return not record.outcome and (record.is_held or bool(record.window and not record.window.is_closed))


@contextmanager
def meanwhile(deployment: Deployment) -> Iterator[None]:
    """Tend the runs during the block, for as long as any needs it. Say once why a run waits."""
    is_over, said = threading.Event(), {feeding.NOT_ITS_TURN}

    def keep_tending() -> None:
        while not is_over.is_set() and any(map(needs_workstation, Records(deployment.files).open())):
            try:
                result = tend(deployment)
                obstacles = [*result.reasons.values(), *(error.cause for error in result.silent.values())]
            except (AgentvmError, OSError) as error:
                obstacles = [str(error)]
            for obstacle in dict.fromkeys(each for each in obstacles if each not in said):
                said.add(obstacle)
                progress.say(f"A run waits: {obstacle}")
            is_over.wait(INTERVAL)

    (thread := threading.Thread(target=keep_tending, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
    thread.join()  # Not after Ctrl-C: the next command finishes what this round had begun.


def _feed(deployment: Deployment, guest: str) -> str | None:
    """Feed the guest, or return what stands in the way."""
    retry_at, obstacle = _failures.get(key := (str(deployment.files.file), guest), (0, ""))
    if time.monotonic() < retry_at:
        return obstacle
    has_begun = False
    try:
        feeding.require_running(deployment, machine := deployment.machine(guest))
        with lock.exclusive(deployment):
            has_begun = True
            feeding.feed(deployment, machine, Consent())
    except lock.BusyError:
        return None
    except AgentvmError as error:
        obstacle = f"{error.cause}; {error.fix}"
        _failures[key] = time.monotonic() + has_begun * RETRY_SECONDS, obstacle
        return obstacle
    return None

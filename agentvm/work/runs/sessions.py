"""Keeps each run's conversation beside its record, so that it can be resumed after its home has gone.

The archive comes from the guest. It is only ever sent back, and is never unpacked on this computer.
"""

from pathlib import Path

from agentvm import files, process
from agentvm.agents import AGENTS
from agentvm.errors import FailedError
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport
from agentvm.work.code import remote
from agentvm.work.runs.homes import Home
from agentvm.work.runs.record import Record, Records

_MAX_BYTES = 512 << 20
_TIMEOUT = 600


def fetch(home: Transport, records: Records, record: Record) -> None:
    path, command = _path(records, record), remote.command("workspace", ["pack-session", *selection(home, record)])
    limit = min(_MAX_BYTES, files.guest_write_limit(path.parent))
    try:
        with files.atomic_writer(path, 0o600) as archive:
            transport.checked_output(home, home.bounded(command, b"", archive, limit=limit, timeout=_TIMEOUT), "tar")
    except process.TooMuchOutputError:
        raise FailedError(f"it is over {limit >> 20} MiB", "make room on this computer") from None
    if not path.stat().st_size:
        path.unlink()


def find(records: Records, session: str) -> Path | None:
    """Return the newest copy of a conversation, if this computer has one."""
    paths = (_path(records, record) for record in reversed(records.of_session(session)))
    return next(filter(Path.exists, paths), None)


def send(home: Transport, records: Records, record: Record) -> None:
    if not (path := find(records, record.session)):
        raise FailedError("the conversation that it goes on with has been deleted", "resume the run again")
    with path.open("rb") as archive:
        command = ["tar", "--extract", "--no-same-owner", *AGENTS[record.agent].places.conversation]
        transport.checked_output(home, transport.capture(home, command, archive, timeout=_TIMEOUT), "tar")


def selection(home: Transport, record: Record) -> list[str]:
    """Return how the names of the conversation's files begin, and then the places in the home that have them.

    A run's own home has no other conversation. Release 0.1.0 ran in dev's, which also has all of the user's.
    """
    return ["" if isinstance(home, Home) else record.session, *AGENTS[record.agent].places.conversation]


def _path(records: Records, record: Record) -> Path:
    return records.directory(record.id) / "session.tar"

"""Reaches the homes that a guest keeps for runs. The guest's side is cloud-init/guest/jobs/agentvm_homes.py."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from agentvm import process
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport
from agentvm.work.runs import queue

_DIRECTORY = "/var/lib/agentvm-homes"
_LISTING = f'[ ! -d {_DIRECTORY} ] || find {_DIRECTORY} -mindepth 2 -maxdepth 2 -name home -printf "%P\\n"'
_MARGIN = 60  # Seconds. The guest ends a command first, so that a hostile checkout does not look like a lost guest.


@dataclass
class Home:
    """Runs commands in one run's home, as that run's user and in a sandbox. It has the name of its checkout."""

    admin: Transport
    name: str
    keys: Sequence[str] | None = None  # The deploy keys to give it, with a network. By default it has neither.

    def __post_init__(self) -> None:
        self.alias = self.admin.alias

    def bounded(
        self, command: Sequence[str], source: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
    ) -> process.Result:
        visit = ["sudo", *queue.COMMAND, "visit", self.name, str(timeout), json.dumps(self.keys), *command]
        return self.admin.bounded(visit, source, sink, limit=limit, timeout=timeout + _MARGIN)


def names(admin: Transport) -> list[str]:
    reply = transport.capture(admin, ["sudo", "sh", "-c", _LISTING], b"", timeout=_MARGIN)
    found = transport.checked_output(admin, reply, "listing the runs' homes").decode(errors="replace").split()
    if not all(re.fullmatch(r"[\w.][\w.-]{0,99}/home", each, re.ASCII) for each in found):
        raise transport.bad_reply(admin)
    return sorted(each.removesuffix("/home") for each in found if not each.startswith("."))

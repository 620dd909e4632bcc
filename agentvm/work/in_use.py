"""Finds out whether somebody is using a guest: by a run, a login, a session, or any other process of dev's."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from agentvm import data
from agentvm.agents import AGENTS
from agentvm.errors import AgentvmError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.hosts import Power
from agentvm.spec import Machine
from agentvm.text import escaped
from agentvm.work.runs.queue import Queue

_TIMEOUT = 60  # Seconds.
_MAX_REPLY_BYTES = 16 << 10
_MAX_SIGNS, _MAX_SIGN_LENGTH = 12, 60


@dataclass(frozen=True)
class Use:
    runs: Sequence[str] = ()  # The ids of the runs that have not ended.
    signs: Sequence[str] = ()  # Anything else, in words that are safe to print, as in "a tmux session".
    obstacle: str | None = None  # Why the guest could not be asked.

    def lines(self) -> list[str]:
        """Describe the use of the guest. An idle guest has no lines."""
        return [
            *(f"run {run} has not ended" for run in self.runs),
            *([", ".join(self.signs)] if self.signs else []),
            *([f"may be in use, and cannot be asked: {self.obstacle}"] if self.obstacle else []),
        ]


def find_use(deployment: Deployment, guests: Sequence[Machine]) -> dict[str, Use]:
    """Ask these guests, all at once, how they are being used. A guest that is off is idle."""

    def ask(guest: Machine) -> Use:
        try:
            if deployment.vm(guest).power() is not Power.RUNNING:
                return Use()
            # A login as dev would run ~/.bashrc, and would itself look like use.
            admin = deployment.connect(guest, ADMIN)
            return Use(signs=signs_of_use(admin), runs=Queue(admin).active())
        except AgentvmError as error:
            return Use(obstacle=escaped(error.cause.encode()))

    with ThreadPoolExecutor(len(guests) or 1) as pool:
        return dict(zip((guest.name for guest in guests), pool.map(ask, guests), strict=True))


def signs_of_use(admin: transport.Transport) -> list[str]:
    """Run cloud-init/activity.py in a guest, and return what it found. Raise if it gives no proper answer."""
    command = ["sudo", "python3", "-I", "-S", "-", DEV, *(f"{name}={agent.title}" for name, agent in AGENTS.items())]
    script = (data.CLOUD_INIT / "activity.py").read_bytes()
    result = transport.capture(admin, command, script, timeout=_TIMEOUT, limit=_MAX_REPLY_BYTES)
    try:
        signs = TypeAdapter(list[str]).validate_json(transport.checked_output(admin, result, "listing the processes"))
    except ValidationError:
        raise transport.bad_reply(admin) from None
    return [escaped(sign.encode(), _MAX_SIGN_LENGTH) or "something" for sign in signs[:_MAX_SIGNS]]

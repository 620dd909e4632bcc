"""Keeping machines' clocks with this computer's.

They have no time service, as an idle guest sends nothing. Each reads its host's clock when it boots, and falls behind
for as long as the host sleeps or has it paused.
"""

import time
from collections.abc import Sequence

from agentvm import progress
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.hosts import is_known_off
from agentvm.spec import Machine
from agentvm.text import printable, tail

TOLERANCE = 5


def correct(deployment: Deployment, guests: Sequence[Machine] = ()) -> None:
    """Set the clock of each of these guests, and the gateway's, if it is wrong."""
    if deployment.gateway and _correct_gateway(deployment):
        # A run's hosts are picked from the gateway's log by its guest's clock, so the two have to move together.
        for other in deployment.machines():
            if other not in guests and not is_known_off(deployment.vm(other)):
                try:
                    _correct_guest(deployment, other)
                except AgentvmError as error:
                    progress.say(printable(f"warning: {other.name}'s clock may be wrong: {error.cause}"))
    for guest in guests:
        _correct_guest(deployment, guest)


def error_of(ssh: Ssh) -> float | None:
    """How many seconds the clock is ahead, or behind if negative. 0 within the tolerance; None if it does not say."""
    asked = time.time()
    said = ssh.run(["date", "+%s"], timeout=60).stdout.strip()
    if not said.isdigit():
        return None
    # It was read at some moment between the question and the answer.
    reading = int(said[:20])
    error = reading - min(max(reading, asked), time.time())
    return error if abs(error) > TOLERANCE else 0


def set_now(admin: Ssh) -> None:
    if (result := admin.run(["sudo", "date", f"--set=@{time.time():.0f}"], timeout=60)).returncode:
        raise FailedError(
            f"{admin.alias}'s clock is wrong, and cannot be set: {tail(result.stderr)}",
            "roll back to an older snapshot, or run `agentvm rebuild`",
        )


def _correct_guest(deployment: Deployment, guest: Machine) -> None:
    # The caller is about to use `dev`'s connection, so a clock that is right costs no login.
    if error_of(deployment.connect(guest, DEV)) != 0:
        set_now(deployment.connect(guest, ADMIN))


def _correct_gateway(deployment: Deployment) -> bool:
    """Return whether it was wrong. The end of a loosening is a time on this clock, and must not move later."""
    gateway = deployment.ask_gateway()
    gateway.ssh.open()
    if (error := error_of(gateway.ssh)) == 0:
        return False
    if error is not None and error < 0:
        set_now(gateway.ssh)
        seconds_left = gateway.report().loosened
        gateway.expire()
    else:
        # Going back would also revive those that have ended.
        seconds_left = dict.fromkeys(deployment.stack.guests, 0) | gateway.report().loosened
        set_now(gateway.ssh)
    # Each gets a new end, and a new timer to cut its connections: the old one stood still with the clock.
    for guest, seconds in seconds_left.items():
        gateway.loosen(guest, seconds)
    return True

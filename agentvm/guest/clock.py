"""Keeps the machines' clocks in step with this computer's.

Machines run no time service, because an idle guest must send nothing. Each reads its host's clock at boot, and falls
behind while the host sleeps or has the machine paused.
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

TOLERANCE_SECONDS = 5


def correct(deployment: Deployment, guests: Sequence[Machine] = ()) -> None:
    """Set the clocks of the gateway and of these guests, where they are wrong."""
    if deployment.gateway and _correct_gateway(deployment):
        # The gateway's log is searched by times from the guests' clocks, so every running guest must agree with it.
        for other in deployment.machines():
            if other not in guests and not is_known_off(deployment.vm(other)):
                try:
                    _correct_guest(deployment, other)
                except AgentvmError as error:
                    progress.say(printable(f"warning: {other.name}'s clock may be wrong: {error.cause}"))
    for guest in guests:
        _correct_guest(deployment, guest)


def measure_offset(ssh: Ssh) -> float | None:
    """Return how many seconds the machine's clock is ahead: 0 if within the tolerance, None if it cannot be read."""
    asked_at = time.time()
    output = ssh.run(["date", "+%s"], timeout=60).stdout.strip()
    if not output.isdigit():
        return None
    # The machine read its clock at some moment during the SSH call, so any time within the call counts as correct.
    reading = int(output[:20])
    offset = reading - min(max(reading, asked_at), time.time())
    return offset if abs(offset) > TOLERANCE_SECONDS else 0


def set_now(admin: Ssh) -> None:
    """Set the machine's clock to this computer's time."""
    if (result := admin.run(["sudo", "date", f"--set=@{time.time():.0f}"], timeout=60)).returncode:
        raise FailedError(
            f"{admin.alias}'s clock is wrong, and cannot be set: {tail(result.stderr)}",
            "roll back to an older snapshot, or run `agentvm rebuild`",
        )


def _correct_guest(deployment: Deployment, guest: Machine) -> None:
    # Read the clock as the dev user: the agentvm command logs in as dev anyway, so no extra SSH login is needed.
    if measure_offset(deployment.connect(guest, DEV)) != 0:
        set_now(deployment.connect(guest, ADMIN))


def _correct_gateway(deployment: Deployment) -> bool:
    """Correct the gateway's clock and the deadlines that `agentvm egress` set. Return whether the clock was wrong."""
    gateway = deployment.gateway_client()
    gateway.ssh.open()
    if (offset := measure_offset(gateway.ssh)) == 0:
        return False
    if offset is not None and offset < 0:
        set_now(gateway.ssh)
        seconds_left = gateway.report().loosened
        gateway.expire()
    else:
        # Setting the clock back could revive a guest's expired internet access, so end it explicitly, with 0 seconds.
        seconds_left = dict.fromkeys(deployment.stack.guests, 0) | gateway.report().loosened
        set_now(gateway.ssh)
    # Restart the timer that ends each guest's temporary internet access: it stood still while the gateway was paused.
    for guest, seconds in seconds_left.items():
        gateway.loosen(guest, seconds)
    return True

"""The work that would go with a guest's disk."""

import posixpath

from agentvm.errors import AgentvmError
from agentvm.guest.code import remote
from agentvm.guest.code.ledger import Ledger
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import DEV
from agentvm.guest.transport import Transport


def unfetched(guest: Transport, ledger: Ledger) -> list[str]:
    """A line, safe to print, for each piece of work that this computer does not hold."""
    return [
        f"{posixpath.normpath(f'~/work/{name}')}: {work}"
        for name, entry in remote.survey(guest, ledger.held()).items()
        for work in (*(_described(tip) for tip in entry.tips if tip.unheld), *entry.left)
    ]


def at_risk(deployment: Deployment, guest: str) -> list[str]:
    """As `unfetched`, but a guest that cannot be asked has a line too. Empty only if nothing would be lost."""
    if guest not in deployment.stack.guests:
        return [unasked("it is no longer in the stack file")]
    try:
        return unfetched(deployment.connect(deployment.machine(guest), DEV), Ledger.of(deployment.files, guest))
    except AgentvmError as error:
        return [unasked(error.cause)]


def unasked(reason: str) -> str:
    return f"may hold work, and cannot be asked: {reason}"


def _described(tip: remote.Tip) -> str:
    commits = f"{tip.unheld} commit{'' if tip.unheld == 1 else 's'}"
    if tip.label.endswith("detached") or tip.label.startswith(("heads/", "renamed/")):
        return f"{commits} on {tip.label.removeprefix('heads/')}"
    return tip.label if tip.label.startswith("stash/") else f"{tip.label} changes"

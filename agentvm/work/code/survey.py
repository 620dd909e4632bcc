"""The work in a guest's home directory that this computer does not hold."""

from agentvm.guest.ssh.transport import Transport
from agentvm.work.code import remote
from agentvm.work.code.inventory import Finding, Inventory
from agentvm.work.code.ledger import Ledger


class Search:
    """One look at the whole home directory, or at one name in ~/work."""

    def __init__(self, guest: Transport, ledger: Ledger, name: str | None = None) -> None:
        self.survey = remote.survey(guest, held := ledger.held(), name)
        self.inventory = Inventory(guest, held, self.survey, name)
        tips = [(place, tip) for place, entry in self.survey.items() for tip in entry.tips]
        found = [*(_finding_of(place, tip) for place, tip in tips if tip.unheld), *self.inventory.findings()]
        salvaged = ledger.salvaged()
        self.unfetched = sorted((each for each in found if each.key not in salvaged), key=lambda each: each.place)
        self._ledger, self._found, self._tips = ledger, found, {tip.commit for _, tip in tips}

    def keys(self) -> set[str]:
        """Return what this computer has to hold, from now on, for nothing of today's to be lost with the guest."""
        return {finding.key for finding in self._found} | self._ledger.among(self._tips)


def unfetched(guest: Transport, ledger: Ledger) -> list[str]:
    """Return a line, safe to print, for each piece of work."""
    return list(map(str, Search(guest, ledger).unfetched))


def in_checkout(guest: Transport, ledger: Ledger, name: str) -> list[str]:
    """Return the same for ~/work/NAME alone."""
    return list(map(str, Search(guest, ledger, name).unfetched))


def _finding_of(name: str, tip: remote.Tip) -> Finding:
    if tip.is_snapshot:
        what = f"{tip.label} changes"
    elif tip.label.startswith("stash/"):
        what = tip.label
    else:
        what = f"{tip.unheld} commit{'' if tip.unheld == 1 else 's'} on {tip.label.removeprefix('heads/')}"
    return Finding(place=f"~/work/{name}", kind="tip", what=what, key=tip.commit)

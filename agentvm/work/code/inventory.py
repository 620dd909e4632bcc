"""Finds the work that exists only in a guest. The program that runs in the guest is cloud-init/code/inventory/."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO, Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from agentvm import data
from agentvm.errors import FailedError
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.text import escaped
from agentvm.work.code import remote
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import TIMEOUT

_PROGRAM = data.CLOUD_INIT / "code" / "inventory"
_LIST_TIMEOUT = 600

Printable = Annotated[str, AfterValidator(lambda text: escaped(text.encode()))]


class WorkItem(BaseModel):
    """Something that may exist only in the guest."""

    place: Printable
    kind: Literal["tip", "commit", "object", "files", "unreadable"]
    what: Printable
    # A git object's id, or a checksum that changes with the content. It is empty if the content could not be read.
    key: str = Field(pattern=r"^((sum-)?[0-9a-f]{40,64})?$")

    def __str__(self) -> str:
        return f"{self.place}: {self.what}"


class Inventory:
    """Lists and archives a guest's work that is on no git branch, such as ignored files and dropped commits.

    It covers the whole home directory, or only ~/work/NAME. It leaves out what the ledger shows this computer to have.
    """

    def __init__(
        self, guest: Transport, ledger: Ledger, name: str | None, survey: Mapping[str, remote.WorkEntry] | None = None
    ) -> None:
        self._guest, known = guest, ledger.local_commits()
        self._command = ["python3", "-ISc", (_PROGRAM / "start.py").read_text(), "inventory"]
        survey = survey or remote.survey(guest, known, name)
        # A submodule's commits are left to the search, which can tell those that the guest cloned from a forge.
        self.tips = {
            place: [tip for tip in entry.tips if tip.is_snapshot or not entry.submodule or not tip.new_commits]
            for place, entry in survey.items()
        }
        self._request: dict[str, object] = {
            "name": name,
            "held": sorted(known),
            "held_lfs": sorted(ledger.local_lfs()),
            "tips": {place: [tip.commit for tip in tips] for place, tips in self.tips.items()},
            "snapshots": {place: [tip.commit for tip in tips if tip.is_snapshot] for place, tips in self.tips.items()},
            "not_work": not_work_patterns(),
        }

    def findings(self) -> list[WorkItem]:
        found = self._run_search(self._command)
        if any(finding.kind == "unreadable" for finding in found):
            # Files that a container wrote belong to other uids, so retry in rootless Docker's user namespace.
            with suppress(FailedError):
                command = ["rootlesskit", *self._command]
                found, self._command = self._run_search(command), command
        return found

    def written_since(self, moment: float) -> list[WorkItem]:
        """Return the files that have changed since this time on the guest's clock."""
        self._request["since"] = moment
        return [finding for finding in self.findings() if finding.kind == "files"]

    def pack(self, whole: Iterable[str], archive: IO[bytes], limit: int) -> None:
        """Write a tar archive of everything that `findings` returned, and of the repositories named in `whole`."""
        request = self._encode_request(pack=True, whole=sorted(whole))
        result = self._guest.bounded(self._command, request, archive, limit=limit, timeout=2 * TIMEOUT)
        transport.checked_output(self._guest, result, "tar")

    def _run_search(self, command: list[str]) -> list[WorkItem]:
        result = transport.capture(self._guest, command, self._encode_request(pack=False), timeout=_LIST_TIMEOUT)
        reply = transport.checked_output(self._guest, result, "the search for work")
        try:
            return TypeAdapter(list[WorkItem]).validate_json(reply)
        except ValidationError:
            raise bad_reply(self._guest) from None

    def _encode_request(self, **extra: object) -> bytes:
        modules = {name: (_PROGRAM / f"{name}.py").read_text() for name in ("repositories", "home")}
        return json.dumps({"modules": modules, "order": self._request | extra}).encode()


class Search:
    """A search for work that this computer lacks, in a whole home directory of the guest's."""

    def __init__(self, guest: Transport, ledger: Ledger) -> None:
        self.inventory = Inventory(guest, ledger, None)
        tips = [(place, tip) for place, tips in self.inventory.tips.items() for tip in tips]
        found = [*(_finding_for_tip(place, tip) for place, tip in tips if tip.new_commits), *self.inventory.findings()]
        salvaged = ledger.salvaged_keys()
        self.unfetched = sorted((each for each in found if each.key not in salvaged), key=lambda each: each.place)
        self._ledger, self._found, self._tips = ledger, found, {tip.commit for _, tip in tips}

    def keys(self) -> set[str]:
        """Return the git ids and checksums of all the work that must be saved before the guest's disk is deleted."""
        return {finding.key for finding in self._found} | self._ledger.already_saved(self._tips)


def unfetched(guest: Transport, ledger: Ledger) -> list[str]:
    """Return a printable line for each piece of unfetched work in the home directory."""
    return list(map(str, Search(guest, ledger).unfetched))


def _finding_for_tip(name: str, tip: remote.Tip) -> WorkItem:
    if tip.is_snapshot:
        what = f"{tip.label} changes"
    elif tip.label.startswith("stash/"):
        what = tip.label
    else:
        what = f"{tip.new_commits} commit{'' if tip.new_commits == 1 else 's'} on {tip.label.removeprefix('heads/')}"
    return WorkItem(place=f"~/work/{name}", kind="tip", what=what, key=tip.commit)


def not_work_patterns() -> list[str]:
    """Return regular expressions for the paths below a home that hold no work."""
    lists = [_PROGRAM / "not-work.txt", *sorted(data.CLOUD_INIT.glob("agents/*/not-work.txt"))]
    return [line for each in lists for line in each.read_text().splitlines() if line and not line.startswith("#")]

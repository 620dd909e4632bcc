"""What a guest's home directory holds beyond a survey's tips. The other end is cloud-init/code/inventory/."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import IO, Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from agentvm import data
from agentvm.errors import FailedError
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport, nonsense
from agentvm.text import escaped
from agentvm.work.code.remote import Entry
from agentvm.work.code.repository import TIMEOUT

_PROGRAM = data.CLOUD_INIT / "code" / "inventory"
_LIST_TIMEOUT = 600

Printable = Annotated[str, AfterValidator(lambda text: escaped(text.encode()))]


class Finding(BaseModel):
    """Something that may exist only in the guest."""

    place: Printable
    kind: Literal["tip", "commit", "object", "files", "unreadable"]
    what: Printable
    # An object's id, or a sum that is another once the thing has changed. It is empty where it could not be read.
    key: str = Field(pattern=r"^((sum-)?[0-9a-f]{40,64})?$")

    def __str__(self) -> str:
        return f"{self.place}: {self.what}"


_FINDINGS = TypeAdapter(list[Finding])


class Inventory:
    """Of the whole home directory, or of one name in ~/work. The `held` commits and the survey's tips are left out."""

    def __init__(self, guest: Transport, held: Iterable[str], survey: Mapping[str, Entry], name: str | None) -> None:
        self._guest = guest
        self._through: list[str] = []
        patterns = (_PROGRAM / "not-work.txt").read_text().splitlines()
        self._order: dict[str, object] = {
            "name": name,
            "held": sorted(held),
            "tips": {name: [tip.commit for tip in entry.tips] for name, entry in survey.items()},
            "snapshots": {
                name: [tip.commit for tip in entry.tips if tip.is_snapshot] for name, entry in survey.items()
            },
            "not_work": [line for line in patterns if line and not line.startswith("#")],
        }

    def findings(self) -> list[Finding]:
        found = self._list([])
        if any(finding.kind == "unreadable" for finding in found):
            # A container's files belong to users of its own. In rootless Docker's namespace, dev can read them all.
            with suppress(FailedError):
                found, self._through = self._list(["rootlesskit"]), ["rootlesskit"]
        return found

    def written_since(self, moment: float) -> list[Finding]:
        """Return only the files that have changed after this moment on the guest's clock."""
        self._order["since"] = moment
        return [finding for finding in self.findings() if finding.kind == "files"]

    def pack(self, whole: Iterable[str], archive: IO[bytes], limit: int) -> None:
        """Write a tar archive of what `findings` has found, and of the repositories in ~/work that `whole` names."""
        given = self._input(pack=True, whole=sorted(whole))
        result = self._guest.bounded(_command(self._through), given, archive, limit=limit, timeout=2 * TIMEOUT)
        transport.answer_of(self._guest, result, "tar")

    def _list(self, through: list[str]) -> list[Finding]:
        result = transport.ask(self._guest, _command(through), self._input(pack=False), timeout=_LIST_TIMEOUT)
        try:
            return _FINDINGS.validate_json(transport.answer_of(self._guest, result, "the search for work"))
        except ValidationError:
            raise nonsense(self._guest) from None

    def _input(self, **more: object) -> bytes:
        modules = {name: (_PROGRAM / f"{name}.py").read_text() for name in ("repositories", "home")}
        return json.dumps({"modules": modules, "order": self._order | more}).encode()


def _command(through: list[str]) -> list[str]:
    return [*through, "python3", "-ISc", (_PROGRAM / "start.py").read_text(), "inventory"]

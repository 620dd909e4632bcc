"""What can be asked of a guest's ~/work. Every answer is bounded, and checked before it is believed."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO
from urllib.parse import quote

from agentvm import data
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.transport import Transport, nonsense
from agentvm.text import escaped
from agentvm.work.code.repository import TIMEOUT, as_input

_SURVEY_TIMEOUT = 300
_RECORD = re.compile(rb"([a-z]+)\0([^\0]+)\0([^\0]*)\0([0-9a-f]{40}|[0-9a-f]{64}|)\0(\d{1,9})\0")
_LABEL = re.compile(rb"heads/.+|stash/\d+|(worktrees/[^/]+/)?(detached|uncommitted|staged)", re.DOTALL)
_UNFIT_FOR_A_REF = re.compile(r"\.\.|//|/\.|\.lock(/|$)|[./]$|~|.{200}")


@dataclass(frozen=True)
class Tip:
    label: str  # Fit to end a ref's name: heads/main, uncommitted, stash/0.
    commit: str
    unheld: int

    @property
    def is_snapshot(self) -> bool:
        """Whether it is a commit that the survey made of a work tree or an index."""
        return bool(re.fullmatch(r"(worktrees/[^/]+/)?(uncommitted|staged)", self.label))


@dataclass
class Entry:
    """One name in ~/work."""

    is_repository: bool = False
    shallow: bool = False
    has: set[str] = field(default_factory=set)
    tips: list[Tip] = field(default_factory=list)


def survey(guest: Transport, held: Iterable[str], name: str | None = None) -> dict[str, Entry]:
    """The repositories in ~/work, or one of them, measured against the commits that are `held` here."""
    answer = ask(guest, "survey", [name] if name else [], as_input(held), _SURVEY_TIMEOUT)
    entries: dict[str, Entry] = {}
    position = 0
    while position < len(answer):
        if not (record := _RECORD.match(answer, position)):
            raise nonsense(guest)
        position = record.end()
        kind, where, label, commit, count = record.groups()
        entry = entries.setdefault(escaped(where), Entry())
        if kind == b"repository":
            entry.is_repository, entry.shallow = True, label == b"true"
        elif kind == b"has" and commit:
            entry.has.add(commit.decode())
        elif kind == b"tip" and commit and _LABEL.fullmatch(label):
            entry.tips.append(Tip(_fit_for_a_ref(label), commit.decode(), int(count)))
        else:
            raise nonsense(guest)
    return entries


def receive(guest: Transport, arguments: Sequence[str], pack: IO[bytes]) -> str:
    return escaped(ask(guest, "receive", arguments, pack).strip())


def send(guest: Transport, name: str, revisions: Iterable[str], pack: IO[bytes], limit: int) -> None:
    packing = ["git", "-C", f"work/{name}", "pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"]
    result = guest.bounded(packing, as_input(revisions), pack, limit=limit, timeout=TIMEOUT)
    transport.answer_of(guest, result, "git")


def command(script: str, arguments: Sequence[str]) -> list[str]:
    """Runs one of cloud-init/code/."""
    text = "".join((data.CLOUD_INIT / "code" / f"{part}.sh").read_text() for part in ("snapshot", script))
    return ["bash", "-c", text, script, *arguments]


def ask(
    guest: Transport, script: str, arguments: Sequence[str], given: IO[bytes] | bytes = b"", timeout: float = TIMEOUT
) -> bytes:
    return transport.answer_of(guest, transport.ask(guest, command(script, arguments), given, timeout=timeout), "git")


def renamed(label: bytes) -> str:
    return f"renamed/{hashlib.sha256(label).hexdigest()[:12]}"


def _fit_for_a_ref(label: bytes) -> str:
    name = quote(label, safe="/+")
    return renamed(label) if _UNFIT_FOR_A_REF.search(name) else name

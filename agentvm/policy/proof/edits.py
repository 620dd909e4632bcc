"""Changes to a VM's firewall files, which the audit suggests and can apply to a copy in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from agentvm.policy.evaluator import Decision, Line, VmFirewall, compile_firewall
from agentvm.policy.evaluator.lines import as_latin1

# `resave` saves the whole file as UTF-8, with LF line ends and no byte order mark.
Action = Literal["replace", "insert-above", "insert-below", "append", "delete", "resave"]


@dataclass(frozen=True)
class Edit:
    action: Action
    line: Line  # For `append` and `resave`, only its file matters.
    new: tuple[str, ...] = ()  # Decoded as Latin-1, like `Line.raw`.

    @property
    def new_text(self) -> list[str]:
        return [raw.encode("latin-1").decode(errors="replace") for raw in self.new]

    def as_json(self) -> dict[str, object]:
        number = None if self.action in ("append", "resave") else self.line.number
        return {"action": self.action, "file": self.line.file, "line": number, "lines": self.new_text}


@dataclass(frozen=True)
class Remedy:
    """Edits that were applied to a copy of the files, and were seen to end a finding and to open nothing."""

    edits: tuple[Edit, ...]
    cautions: tuple[str, ...]
    decision: Decision  # What then happens to the finding's example packet.

    def as_json(self) -> dict[str, object]:
        edits = [edit.as_json() for edit in self.edits]
        return {"edits": edits, "cautions": list(self.cautions), "verdict": self.decision.verdict}


@dataclass(frozen=True)
class FirewallFiles:
    cluster: bytes
    guest: bytes
    nics: Mapping[str, str]

    def compile(self) -> VmFirewall:
        return compile_firewall(self.cluster, self.guest, self.nics)

    def edited(self, edits: Iterable[Edit]) -> "FirewallFiles":
        """Return a copy with the edits made. Each line number refers to the files as they were before any of them."""
        by_file: dict[str, list[Edit]] = {}
        for edit in edits:
            by_file.setdefault(edit.line.file, []).append(edit)
        nics = {name: by_file[name][0].new_text[0] if name in by_file else text for name, text in self.nics.items()}
        cluster, guest = by_file.get("cluster", []), by_file.get("guest", [])
        return FirewallFiles(_apply(self.cluster, cluster), _apply(self.guest, guest), nics)


def _apply(content: bytes, edits: list[Edit]) -> bytes:
    if not edits:
        return content
    if any(edit.action == "resave" for edit in edits):
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        content = content.decode("utf-16", errors="replace").encode() if is_utf16 else content
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = as_latin1(content).removesuffix("\n").split("\n") if content else []
    places = [[line] for line in lines]
    appended: list[str] = []
    for edit in edits:
        if edit.action == "append":
            appended += edit.new
        elif edit.action != "resave":
            here = places[edit.line.number - 1]
            above, below = (here if edit.action == side else [] for side in ("insert-below", "insert-above"))
            places[edit.line.number - 1] = [*above, *edit.new, *below]
    return "".join(f"{line}\n" for place in (*places, appended) for line in place).encode("latin-1")

"""Decides which files a copy leaves out: credentials on the way in, and what programs would obey on the way out."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from agentvm import credentials
from agentvm.errors import InputError
from agentvm.project import registry
from agentvm.work.code.withheld import printable_path, reason_from_content, reason_from_name
from agentvm.work.copying import stream
from agentvm.work.copying.stream import Entry

GIT = "git's own data, which `push` and `pull` move"

_SCANNED_BYTES = 1 << 20
# A shell, an editor or an agent acts on these files, and on many hidden ones, as soon as it enters their directory.
OBEYED = {"claude.md", "claude.local.md", "agents.md", "gemini.md", "pulumi.yaml", "pulumi.yml", "pulumi.json"}
OBEYED |= {"mise.toml", "mise.local.toml", "rust-toolchain", "rust-toolchain.toml", "head"}
OBEYED |= {"agents.override.md", "opencode.json", "opencode.jsonc"}


def folded(name: str) -> str:
    """Return a name as macOS's file systems compare it, with no regard to case or to invisible characters."""
    return "".join(
        char for char in unicodedata.normalize("NFKC", name).casefold() if unicodedata.category(char) != "Cf"
    )


def from_guest(entries: Sequence[Entry], *, everything: bool) -> dict[Entry, str]:
    """Return the reason to leave out each entry that needs one. Only names that the guest chose are judged."""
    # git takes any directory that has a HEAD beside one of these for a repository, and obeys its config.
    marked = {each[:1] + each.parts[:-1] for each in entries if _name(each) in ("objects", "refs", "commondir")}
    reasons = {}
    for entry in entries:
        name = _name(entry)
        if name == ".git" or (name == "head" and entry.is_file and entry[:1] + entry.parts[:-1] in marked):
            reasons[entry] = GIT
        elif entry.kind == "other":
            reasons[entry] = "a link or a special file"
        elif entry.parts and not entry.parts[-1].isprintable():
            reasons[entry] = "its name has an unprintable character"
        elif not everything and (name.startswith((".", "-")) or name in OBEYED):
            reasons[entry] = "a program here might obey it; --all copies it"
    return reasons


def to_guest(entries: Sequence[Entry], sources: Sequence[str], send: Sequence[str]) -> dict[Entry, str]:
    """Return the reason to leave out each entry that needs one. Raise if a source itself looks like a credential."""
    paths = {entry: stream.path_of(entry, sources) for entry in entries}
    real = {entry: path.resolve() for entry, path in paths.items() if entry.is_file}
    allowed = {Path(typed).resolve(): typed for typed in send}
    for unknown in allowed.keys() - real.values():
        raise InputError(f"--send: {printable_path(allowed[unknown])} is not among the files", "name one file of them")
    state = registry.directory().parent.resolve()
    linked = {str(place): kind for place, kind in credentials.real_credential_paths(Path.home()).items()}
    others = [entry for entry in entries if entry.kind == "other"]
    reasons = {entry: GIT if _name(entry) == ".git" else "a link or a special file" for entry in others}
    for entry, path in real.items():
        shown = printable_path(str(paths[entry]))
        if path.is_relative_to(state) or ".agentvm" in path.parts:
            reason, fix = "agentvm's own keys and state", "leave it out"
        elif path not in allowed and (kind := _credential_kind(paths[entry], path, linked)):
            reason, fix = kind, f"if the agent may read it, add --send {shown}"
        else:
            continue
        if not entry.parts:
            raise InputError(f"{shown} looks like a credential: {reason}", fix)
        reasons[entry] = f"{reason}; {fix}" if "--send" in fix else reason
    return reasons


def _credential_kind(typed: Path, real: Path, linked: dict[str, str]) -> str | None:
    kinds = [reason_from_name(PurePosixPath(path)) for path in (typed, real)]
    kinds += [linked.get(os.fspath(place)) for place in (real, *real.parents)]
    if kind := next(filter(None, kinds), None):
        return kind
    with real.open("rb") as file:
        return reason_from_content(file.read(_SCANNED_BYTES).replace(b"\0", b""))  # UTF-16 then reads as ASCII.


def _name(entry: Entry) -> str:
    return folded(entry.parts[-1]) if entry.parts else ""

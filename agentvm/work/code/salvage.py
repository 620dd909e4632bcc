"""Saves all of a guest's unfetched work in one tar archive. agentvm validates the archive, and never unpacks it."""

import io
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from agentvm import files
from agentvm.errors import FailedError
from agentvm.guest.ssh.transport import Transport
from agentvm.process import TooMuchOutputError
from agentvm.text import escaped
from agentvm.work.code.inventory import Search
from agentvm.work.code.ledger import Ledger

_EXTRAS_DIRECTORY = "agentvm-salvage"  # The archive's directory for transcripts and the table of contents.
_MAX_MEMBERS = 2_000_000
_SAFE_TYPES = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE)


@dataclass(frozen=True)
class Salvaged:
    archive: Path | None  # None if there was nothing to save.
    saved: list[str]
    left: list[str]  # Work that could not be read, or that changed while it was being archived.


def salvage(guest: Transport, ledger: Ledger, archive: Path, transcripts: Mapping[str, bytes]) -> Salvaged:
    """Write the work that exists only in the guest to `archive`, along with the `transcripts` of uncollected runs."""
    before = Search(guest, ledger)
    if not (wanted := [each for each in before.unfetched if each.key]) and not transcripts:
        return Salvaged(None, [], list(map(str, before.unfetched)))
    archive.parent.mkdir(parents=True, exist_ok=True)
    limit = files.guest_write_limit(archive.parent)
    with files.atomic_writer(archive, 0o600) as draft:
        whole = {each.place.removeprefix("~/work/") for each in wanted if each.kind == "tip"}
        try:
            before.inventory.pack(whole, draft, limit)
        except TooMuchOutputError:
            raise FailedError(
                f"{guest.alias} sent over {limit >> 20} MiB, a quarter of the room here, so nothing was kept",
                "delete large files there, or name a roomier place with --output",
            ) from None
        # A file that changed during packing may be incomplete in the archive, so it does not count as saved.
        after = Search(guest, ledger).unfetched
        saved = [each for each in wanted if each in after]
        # Give each git object's id in contents.txt, since the user needs the id to find an object that has no ref.
        listing = "".join(f"{each}\n" if each.key.startswith("sum-") else f"{each}  {each.key}\n" for each in saved)
        extras = {"contents.txt": listing.encode()} | {f"{key}.jsonl": text for key, text in transcripts.items()}
        _validate_and_append(guest, draft, extras)
    ledger.record_salvage(archive, {*transcripts, *(each.key for each in saved)})
    return Salvaged(archive, list(map(str, saved)), [str(each) for each in after if each not in saved])


def _validate_and_append(guest: Transport, draft: IO[bytes], additions: Mapping[str, bytes]) -> None:
    draft.seek(0)
    try:
        with tarfile.open(fileobj=draft, mode="r:") as received:
            end = _validate_members(guest, received)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise _refusal(guest, f"it is damaged: {error}") from None
    draft.seek(end)
    draft.truncate()
    with tarfile.open(fileobj=draft, mode="w:") as whole:
        for name, content in additions.items():
            member = tarfile.TarInfo(f"{_EXTRAS_DIRECTORY}/{name}")
            member.size, member.mtime = len(content), int(time.time())
            whole.addfile(member, io.BytesIO(content))


def _validate_members(guest: Transport, received: tarfile.TarFile) -> int:
    """Raise for any member that could be harmful when unpacked. Return the offset at which the members end."""
    links: set[str] = set()
    for count, member in enumerate(received):
        if count >= _MAX_MEMBERS:
            raise _refusal(guest, f"it has over {_MAX_MEMBERS} files")
        paths = map(PurePosixPath, [member.name, *([member.linkname] if member.islnk() else [])])
        if (
            member.type not in _SAFE_TYPES
            or member.sparse
            or member.mode & 0o6000
            or not all(_is_safe_path(each, links) for each in paths)
        ):
            raise _refusal(guest, f"{escaped(member.name.encode(errors='surrogateescape'))} would be unsafe to unpack")
        if member.issym():
            links.add(str(PurePosixPath(member.name)))
    return received.offset


def _is_safe_path(path: PurePosixPath, links: set[str]) -> bool:
    if path.is_absolute() or len(path.parts) > 1000 or {"..", ".git"} & {part.lower() for part in path.parts}:
        return False
    return links.isdisjoint(map(str, path.parents))


def _refusal(guest: Transport, why: str) -> FailedError:
    return FailedError(
        f"{guest.alias}'s archive was not kept, as {why}", "copy what you need with `agentvm ssh-config` and rsync"
    )

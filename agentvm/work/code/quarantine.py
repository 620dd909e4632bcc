"""Keeps a guest's git objects in a temporary directory until they have passed every check."""

import io
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

from agentvm.errors import FailedError
from agentvm.process import TooMuchOutputError
from agentvm.work.code.repository import Repository

_MAX_EXPANSION = 16  # A pack may unpack to this many times the size limit.
_MIN_OBJECT_BYTES = 512  # Each object counts as at least this much, since git tracks every object in memory.
_MIN_MEMORY = 64 << 20


def admit(repository: Repository, pack: IO[bytes], tips: Collection[str], limit: int) -> None:
    """Add a git pack to the repository. Raise if it is malformed, too large, or lacks objects that `tips` need."""
    objects = repository.git_path("objects")
    # `git gc` removes directories with this prefix, so one that a killed agentvm leaves behind is cleaned up.
    with tempfile.TemporaryDirectory(dir=objects, prefix="tmp_objdir-agentvm-") as scratch:
        packs, alternates = Path(scratch, "pack"), Path(scratch, "info", "alternates")
        packs.mkdir()
        alternates.parent.mkdir()
        alternates.write_text("..\n")
        quarantined = repository.with_env(GIT_OBJECT_DIRECTORY=scratch, GIT_ALLOC_LIMIT=str(max(limit, _MIN_MEMORY)))
        pack.seek(8)
        count = int.from_bytes(pack.read(4))
        try:
            if count * _MIN_OBJECT_BYTES > limit:
                raise _too_large()
            pack.seek(0)
            os.lseek(pack.fileno(), 0, os.SEEK_SET)  # A buffered seek may not move the descriptor that git reads.
            quarantined.stream(("index-pack", "--stdin", "--strict"), pack, io.BytesIO())
            _check_tips(quarantined, tips, limit * _MAX_EXPANSION)
            alternates.unlink()
            sizes = quarantined.read("cat-file", "--batch-all-objects", "--batch-check=%(objectsize)")
            if sum(map(int, sizes.split())) > limit * _MAX_EXPANSION:
                raise _too_large()
        except FailedError as error:
            fix = "nothing was kept; rewrite the bad commits in the guest, or raise --max-size if they are only large"
            raise FailedError(f"the guest's objects were refused: {error.cause}", fix) from None
        if count:
            # Move the .idx file last, because git starts to use a pack as soon as its .idx exists.
            for file in sorted(packs.iterdir(), key=lambda file: file.suffix == ".idx"):
                file.replace(objects / "pack" / file.name)


def _check_tips(quarantined: Repository, tips: Collection[str], limit: int) -> None:
    """Raise unless each of `tips` is a commit with all its objects, whose files total at most `limit` bytes."""
    if quarantined.commits_among(tips) != set(tips):
        raise FailedError("a commit that the guest listed is missing from them", "pull again")
    quarantined.read("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all", lines=tips)
    # Check the checked-out size too: a few small git trees, nested repeatedly, can expand to billions of files.
    for tip in tips:
        listing = quarantined.read("ls-tree", "-r", "-t", "-l", "-z", tip)
        sizes = (entry.split(maxsplit=4)[3] for entry in listing.split(b"\0")[:-1])
        if sum(int(size) for size in sizes if size.isdigit()) > limit:
            raise _too_large()


def _too_large() -> TooMuchOutputError:
    return TooMuchOutputError("they unpack to too much", "raise --max-size")

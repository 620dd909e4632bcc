"""A guest's objects wait apart from the repository's own until they have passed every check."""

import io
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

from agentvm.errors import FailedError
from agentvm.process import TooMuchOutputError
from agentvm.work.code.repository import Repository

_EXPANSION = 16  # How many times the limit a pack may come to, unpacked.
_SMALLEST_OBJECT = 512  # Bytes that each counts for, since git keeps a record of every object in memory.
_WORKING_MEMORY = 64 << 20


def admit(repository: Repository, pack: IO[bytes], tips: Collection[str], limit: int) -> None:
    """Add the pack's objects, if they are sound, are of a bounded size, and make whole commits of the `tips`."""
    objects = repository.git_path("objects")
    # `git gc` clears away what has this prefix, should we be killed.
    with tempfile.TemporaryDirectory(dir=objects, prefix="tmp_objdir-agentvm-") as scratch:
        packs, alternates = Path(scratch, "pack"), Path(scratch, "info", "alternates")
        packs.mkdir()
        alternates.parent.mkdir()
        alternates.write_text("..\n")
        apart = repository.using(GIT_OBJECT_DIRECTORY=scratch, GIT_ALLOC_LIMIT=str(max(limit, _WORKING_MEMORY)))
        pack.seek(8)
        count = int.from_bytes(pack.read(4))
        try:
            if count * _SMALLEST_OBJECT > limit:
                raise _too_large()
            pack.seek(0)
            os.lseek(pack.fileno(), 0, os.SEEK_SET)  # A buffered seek need not move the descriptor that git reads.
            apart.stream(("index-pack", "--stdin", "--strict"), pack, io.BytesIO())
            _check_tips(apart, tips, limit * _EXPANSION)
            alternates.unlink()
            sizes = apart.read("cat-file", "--batch-all-objects", "--batch-check=%(objectsize)")
            if sum(map(int, sizes.split())) > limit * _EXPANSION:
                raise _too_large()
        except FailedError as error:
            fix = "nothing was kept; mend it in the guest, or raise --max-size if it is only large"
            raise FailedError(f"the guest's objects were refused: {error.cause}", fix) from None
        if count:
            # Git sees a pack once it has an index.
            for file in sorted(packs.iterdir(), key=lambda file: file.suffix == ".idx"):
                file.replace(objects / "pack" / file.name)


def _check_tips(apart: Repository, tips: Collection[str], limit: int) -> None:
    if apart.commits_among(tips) != set(tips):
        raise FailedError("a commit that it named did not come", "pull again")
    apart.read("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all", lines=tips)
    # A few small trees that name each other can spell out billions of files.
    for tip in tips:
        listing = apart.read("ls-tree", "-r", "-t", "-l", "-z", tip)
        sizes = (entry.split(maxsplit=4)[3] for entry in listing.split(b"\0")[:-1])
        if sum(int(size) for size in sizes if size.isdigit()) > limit:
            raise _too_large()


def _too_large() -> TooMuchOutputError:
    return TooMuchOutputError("they unpack to too much", "raise --max-size")

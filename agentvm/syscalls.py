"""Two things that Linux and macOS can both do, and that Python's `os` does not offer."""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)

# From Linux's <fcntl.h> and <linux/stat.h>.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # stx_mask, and the seconds and nanoseconds of stx_btime.
_SWAP = 2  # Both Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP.


def birth_time(path: Path) -> int | None:
    """Return when the file was made, in nanoseconds, or None if its file system does not say."""
    if seconds := getattr(path.stat(), "st_birthtime", None):
        return int(seconds * 1e9)
    answer = ctypes.create_string_buffer(_STATX.size)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(_AT_FDCWD, bytes(path), 0, _STATX_BTIME, answer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else None


def exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step. Return False, with nothing changed, if their file system cannot."""
    if sys.platform == "darwin" and hasattr(_LIBC, "renamex_np"):
        failed = _LIBC.renamex_np(bytes(one), bytes(other), _SWAP)
    elif hasattr(_LIBC, "renameat2"):
        failed = _LIBC.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _SWAP)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(number, os.strerror(number), str(one), None, str(other))
    return not failed

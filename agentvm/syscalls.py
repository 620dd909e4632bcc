"""Two Linux and macOS system calls that Python's `os` lacks: reading a file's creation time, and swapping paths."""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)

# These values come from Linux's <fcntl.h> and <linux/stat.h>.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")  # This unpacks stx_mask, and stx_btime's seconds and nanoseconds.
_SWAP_FLAG = 2  # Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP have the same value.


def birth_time(path: Path) -> int | None:
    """Return the file's creation time in nanoseconds, or None if its file system does not record one."""
    if seconds := getattr(path.stat(), "st_birthtime", None):
        return int(seconds * 1e9)
    buffer = ctypes.create_string_buffer(_STATX.size)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(_AT_FDCWD, bytes(path), 0, _STATX_BTIME, buffer):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else None


def exchange(one: Path, other: Path) -> bool:
    """Swap two paths atomically. Return False, with nothing changed, if their file system does not support that."""
    if sys.platform == "darwin" and hasattr(_LIBC, "renamex_np"):
        failed = _LIBC.renamex_np(bytes(one), bytes(other), _SWAP_FLAG)
    elif hasattr(_LIBC, "renameat2"):
        failed = _LIBC.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _SWAP_FLAG)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(number, os.strerror(number), str(one), None, str(other))
    return not failed

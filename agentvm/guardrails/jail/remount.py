"""Makes paths read-only in a running jail. It is a separate process, as it cannot leave the jail's namespaces again.

Usage: remount.py NAMESPACE PATH..., where NAMESPACE is a descriptor of the jail's mount namespace
"""

import ctypes
import fcntl
import os
import sys
from pathlib import Path

_NS_GET_USERNS = 0xB701
_MS_RDONLY, _MS_REMOUNT, _MS_BIND = 1, 32, 4096

_libc = ctypes.CDLL(None, use_errno=True)


def main(descriptor: str, *paths: str) -> None:
    mounts = int(descriptor)
    for namespace in (fcntl.ioctl(mounts, _NS_GET_USERNS), mounts):
        _call_libc("setns", namespace, 0)
    for path in map(Path, paths):
        if path.resolve() != path:
            sys.exit(f"{path} is now a symbolic link")
        locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        for flags in (_MS_BIND, _MS_BIND | _MS_REMOUNT | _MS_RDONLY | locked):
            _call_libc("mount", bytes(path), bytes(path), None, ctypes.c_ulong(flags), None)


def _call_libc(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        sys.exit(f"{function}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    main(*sys.argv[1:])

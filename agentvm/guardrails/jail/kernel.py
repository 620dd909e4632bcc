"""Uses Linux system calls to block two things that bubblewrap does not: abstract sockets and the session keyring."""

import ctypes
import os
import platform
import re
import struct
from pathlib import Path

_SOCKETS = Path("/proc/net/unix")

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_GET_VERSION = 1
_LANDLOCK_MIN_VERSION = 6  # Linux 6.12 added this version, which can restrict abstract sockets.
_LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1
_PR_SET_NO_NEW_PRIVS = 38
_KEYCTL = {"x86_64": 250, "aarch64": 219}
_KEYCTL_JOIN_SESSION_KEYRING = 1

_libc = ctypes.CDLL(None, use_errno=True)


def can_block_abstract_sockets() -> bool:
    """Return whether the kernel can block abstract sockets. They have no path, so mounts cannot hide them."""
    return bool(_libc.syscall(_LANDLOCK_CREATE_RULESET, None, None, _LANDLOCK_GET_VERSION) >= _LANDLOCK_MIN_VERSION)


def desktop_sockets() -> list[str]:
    """Return the abstract sockets of X11 and D-Bus, which will run commands for any client that connects."""
    return sorted(set(re.findall(r" (@\S*(?:X11-unix|dbus)\S*)$", _SOCKETS.read_text(errors="replace"), re.MULTILINE)))


def confine() -> None:
    """Cut this process and its children off from the user's session keyring and other processes' abstract sockets."""
    if keyctl := _KEYCTL.get(platform.machine()):
        _libc.syscall(keyctl, _KEYCTL_JOIN_SESSION_KEYRING, None)  # The user's keyring may hold Kerberos tickets.
    if can_block_abstract_sockets():
        # Give Landlock no file rules: with any, bubblewrap and Claude Code's sandbox could no longer mount anything.
        rules = struct.pack("QQQ", 0, 0, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
        ruleset = _check_errno(_libc.syscall(_LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(len(rules)), 0))
        _check_errno(_libc.prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), None, None, None))
        _check_errno(_libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
        os.close(ruleset)


def _check_errno(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

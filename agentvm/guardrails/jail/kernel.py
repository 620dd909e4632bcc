"""What bubblewrap leaves open, and only Linux itself can close."""

import ctypes
import os
import platform
import re
import struct
from pathlib import Path

_SOCKETS = Path("/proc/net/unix")

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_ASK_VERSION = 1
_LANDLOCK_WITH_SCOPES = 6  # Linux 6.12
_LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1
_PR_SET_NO_NEW_PRIVS = 38
_KEYCTL = {"x86_64": 250, "aarch64": 219}
_KEYCTL_JOIN_SESSION_KEYRING = 1

_libc = ctypes.CDLL(None, use_errno=True)


def closes_abstract_sockets() -> bool:
    """They belong to the network namespace, which the jail shares, so no mount hides them."""
    return bool(_libc.syscall(_LANDLOCK_CREATE_RULESET, None, None, _LANDLOCK_ASK_VERSION) >= _LANDLOCK_WITH_SCOPES)


def desktop_sockets() -> list[str]:
    """The abstract sockets here whose owners are known to run commands for whoever connects."""
    return sorted(set(re.findall(r" (@\S*(?:X11-unix|dbus)\S*)$", _SOCKETS.read_text(errors="replace"), re.MULTILINE)))


def confine() -> None:
    """Take from this process, and its children, what bubblewrap would leave them."""
    if keyctl := _KEYCTL.get(platform.machine()):
        _libc.syscall(keyctl, _KEYCTL_JOIN_SESSION_KEYRING, None)  # A new one: the login's may hold Kerberos tickets.
    if closes_abstract_sockets():
        # It handles no file access, since that would forbid the mounts of this jail and of the sandbox in it.
        rules = struct.pack("QQQ", 0, 0, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
        ruleset = _must(_libc.syscall(_LANDLOCK_CREATE_RULESET, rules, ctypes.c_size_t(len(rules)), 0))
        _must(_libc.prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), None, None, None))
        _must(_libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
        os.close(ruleset)


def _must(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

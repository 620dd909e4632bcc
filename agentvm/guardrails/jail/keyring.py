"""Leaves the user's session keyring, which may hold Kerberos tickets. Bubblewrap has no option for that."""

import ctypes
import platform

_KEYCTL = {"x86_64": 250, "aarch64": 219}
_KEYCTL_JOIN_SESSION_KEYRING = 1

_libc = ctypes.CDLL(None)


def leave_session() -> None:
    if keyctl := _KEYCTL.get(platform.machine()):
        _libc.syscall(keyctl, _KEYCTL_JOIN_SESSION_KEYRING, None)

"""With this directory on PYTHONPATH, Python on Linux imitates Python on macOS.

Linux-only functions and constants are removed. agentvm's own code fails if it opens /proc or /sys, or runs a program
that a Mac lacks.
"""

import os
import resource
import select
import selectors
import signal
import socket
import sys
import sysconfig
import types

MACOS_PROGRAMS = {"git", "pulumi", "sandbox-exec", "security", "sh", "ssh", "ssh-keygen"}

LINUX_ONLY = {
    os: "O_DIRECT O_NOATIME O_PATH O_TMPFILE copy_file_range eventfd fdatasync getrandom getresuid getxattr listxattr"
    " memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate sched_getaffinity setns setresuid splice unshare",
    resource: "prlimit",
    select: "epoll",
    signal: "SIGPWR SIGRTMIN pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "AF_NETLINK AF_PACKET AF_VSOCK MSG_CMSG_CLOEXEC SOCK_CLOEXEC SOCK_NONBLOCK SO_PEERCRED TCP_KEEPIDLE",
}


def reject_linux_only_calls(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise AssertionError(f"macOS has no {arguments[0]}")
    is_ours = event == "subprocess.Popen" and any(called_from("agentvm.process"))
    if is_ours and os.path.basename(arguments[0]) not in MACOS_PROGRAMS:  # noqa: PTH119
        raise AssertionError(f"macOS has no {arguments[0]}")


def called_from(module):
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_globals.get("__name__") == module


if sys.platform == "linux":
    sysconfig.get_config_vars()  # This caches the variables, which are looked up by the real platform's name.
    sys.platform = "darwin"
    sys.modules["_scproxy"] = types.SimpleNamespace(
        _get_proxies=dict, _get_proxy_settings=lambda: {"exclude_simple": False, "exceptions": []}
    )
    for module, names in LINUX_ONLY.items():
        for name in set(names.split()) & set(vars(module)):
            delattr(module, name)
    selectors.DefaultSelector = selectors.SelectSelector
    sys.addaudithook(reject_linux_only_calls)

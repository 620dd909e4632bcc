"""With this directory on PYTHONPATH, Python on Linux is as much like macOS's as can be arranged.

What only Linux has is taken away. Where agentvm's own code opens /proc or /sys, or runs a program that a Mac
lacks, it fails.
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

PROGRAMS = {"git", "pulumi", "sandbox-exec", "security", "sh", "ssh", "ssh-keygen"}

LINUX_ONLY = {
    os: "O_DIRECT O_NOATIME O_PATH O_TMPFILE copy_file_range eventfd fdatasync getrandom getresuid getxattr listxattr"
    " memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate sched_getaffinity setns setresuid splice unshare",
    resource: "prlimit",
    select: "epoll",
    signal: "SIGPWR SIGRTMIN pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "AF_NETLINK AF_PACKET AF_VSOCK MSG_CMSG_CLOEXEC SOCK_CLOEXEC SOCK_NONBLOCK SO_PEERCRED TCP_KEEPIDLE",
}


def watch(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise AssertionError(f"macOS has no {arguments[0]}")
    is_ours = event == "subprocess.Popen" and any(called_from("agentvm.process"))
    if is_ours and os.path.basename(arguments[0]) not in PROGRAMS:  # noqa: PTH119
        raise AssertionError(f"macOS has no {arguments[0]}")


def called_from(module):
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_globals.get("__name__") == module


if sys.platform == "linux":
    sysconfig.get_config_vars()  # It finds them by the platform's name.
    sys.platform = "darwin"
    sys.modules["_scproxy"] = types.SimpleNamespace(
        _get_proxies=dict, _get_proxy_settings=lambda: {"exclude_simple": False, "exceptions": []}
    )
    for module, names in LINUX_ONLY.items():
        for name in set(names.split()) & set(vars(module)):
            delattr(module, name)
    selectors.DefaultSelector = selectors.SelectSelector
    sys.addaudithook(watch)

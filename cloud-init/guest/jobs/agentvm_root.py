"""Lays out the files that a job sees, in its own mount namespace.

The job gets the guest's root file system under a layer that is thrown away, so whatever it writes there reaches
no later job. No other mount comes along unless it is named here.
"""

import ctypes
import os
import pwd
import re
import shutil
from pathlib import Path

SUBORDINATE_IDS = 65536  # For the users in its containers. Each job has the block that its own id numbers.

_LIBC = ctypes.CDLL(None, use_errno=True)
_READ_ONLY, _NO_SUID, _NO_DEVICES, _BIND, _RECURSIVE, _PRIVATE = 1, 2, 4, 4096, 16384, 1 << 18
_DETACH = 2
_PLAIN = _NO_SUID | _NO_DEVICES
# The other jobs' homes, and the log of every agent's commands.
_HIDDEN = ("var/lib/agentvm-homes", "var/log/agentvm")
_AUDIT_SOCKET, _SECRETS = "run/agentvm-audit.sock", "run/agentvm-variables"


def call(function: str, *arguments: object) -> None:
    """Call a function of the C library that Python's `os` lacks."""
    if getattr(_LIBC, function)(*(os.fsencode(each) if isinstance(each, str | Path) else each for each in arguments)):
        raise OSError(number := ctypes.get_errno(), f"{function}{arguments}: {os.strerror(number)}")


def enter(dev: pwd.struct_passwd, uid: int, home: Path, scratch: Path | None) -> None:
    """Make the job's files this namespace's root. The job's user, `uid`, takes dev's name and place."""
    os.umask(0o022)
    _mount(None, Path("/"), flags=_RECURSIVE | _PRIVATE)
    if scratch:
        scratch.mkdir(0o710)  # It holds the job's /tmp, which dev must not reach.
        os.chown(scratch, 0, uid)
    else:
        _mount("tmpfs", scratch := Path("/tmp"), "tmpfs")
    for name in ("root", "layer", "work", "tmp", "var-tmp"):
        (scratch / name).mkdir()
    root = scratch / "root"
    _mount("overlay", root, "overlay", options=f"lowerdir=/,upperdir={scratch}/layer,workdir={scratch}/work,volatile")
    _mount(home, root / dev.pw_dir.lstrip("/"), flags=_BIND)
    for name, place in (("tmp", "tmp"), ("var-tmp", "var/tmp")):
        (scratch / name).chmod(0o1777)
        _mount(scratch / name, root / place, flags=_BIND)
    for place in _HIDDEN:
        _mount("tmpfs", root / place, "tmpfs", _READ_ONLY, "mode=0755")
    _mount_kernel_files(root)
    _fill_run(root, dev, uid)
    _share_read_only_mounts(root)
    _rename_user(root, dev.pw_name, uid)
    os.chdir(root)
    call("pivot_root", ".", ".")  # Not chroot, which would forbid the user namespaces that Docker needs.
    call("umount2", ".", _DETACH)
    os.chdir("/")


def _mount(source: Path | str | None, target: Path, kind: str | None = None, flags: int = 0, options: str = "") -> None:
    if not target.exists():
        target.mkdir(parents=True)
    call("mount", source, target, kind, ctypes.c_ulong(flags), options or None)


def _mount_kernel_files(root: Path) -> None:
    _mount("proc", root / "proc", "proc", _PLAIN)
    _mount("sysfs", root / "sys", "sysfs", _PLAIN)
    _mount("cgroup2", root / "sys/fs/cgroup", "cgroup2", _PLAIN)
    _mount("/dev", root / "dev", flags=_BIND)
    _mount("devpts", root / "dev/pts", "devpts", _NO_SUID, "newinstance,ptmxmode=0666,mode=0620,gid=5")
    _mount("tmpfs", root / "dev/shm", "tmpfs", _PLAIN)


def _fill_run(root: Path, dev: pwd.struct_passwd, uid: int) -> None:
    """Give the job a /run with no service's socket but the audit log's."""
    _mount("tmpfs", root / "run", "tmpfs", _PLAIN, "mode=0755")
    (root / "run/lock").mkdir()
    (root / "run/lock").chmod(0o1777)
    (runtime := root / f"run/user/{uid}").mkdir(0o700, parents=True)
    os.chown(runtime, uid, uid)
    # The guest's DOCKER_HOST has dev's own id in it.
    (root / f"run/user/{dev.pw_uid}").symlink_to(str(uid))
    (root / "run/docker.sock").symlink_to(f"/run/user/{uid}/docker.sock")
    if Path("/", _AUDIT_SOCKET).exists():
        (root / _AUDIT_SOCKET).touch()
        _mount(Path("/", _AUDIT_SOCKET), root / _AUDIT_SOCKET, flags=_BIND)
    if Path("/", _SECRETS).exists():
        _mount("ramfs", root / _SECRETS, "ramfs", _PLAIN, "mode=0755")
        for secret in Path("/", _SECRETS).iterdir():
            os.chown(shutil.copy(secret, root / _SECRETS), 0, uid)


def _share_read_only_mounts(root: Path) -> None:
    """Pass on the owner's read-only `mounts`. A writable one is dev's work, and could carry files between jobs."""
    for place in re.findall(r"^\S+ /(\S+) virtiofs ro,.*x-agentvm", Path("/etc/fstab").read_text(), re.MULTILINE):
        _mount(Path("/", place), root / place, flags=_BIND)


def _rename_user(root: Path, name: str, uid: int) -> None:
    for file, pattern, line in (
        ("passwd", r"(:[^:]*):\d+:\d+", rf"\1:{uid}:{uid}"),
        ("group", r"(:[^:]*):\d+", rf"\1:{uid}"),
    ):
        path = root / "etc" / file
        path.write_text(re.sub(f"^{name}{pattern}", name + line, path.read_text(), flags=re.MULTILINE))
    for file in ("subuid", "subgid"):
        (root / "etc" / file).write_text(f"{name}:{uid * SUBORDINATE_IDS}:{SUBORDINATE_IDS}\n")

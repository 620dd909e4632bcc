"""Makes a throw-away root file system in new namespaces, and keeps them until its standard input closes.

It has this computer's programs, but none of its homes, local programs or profiles. All writes go to memory.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

EMPTY = ("home", "root", "run", "tmp", "usr/local", "var", "etc/agentvm", "etc/claude-code", "etc/profile.d", "etc/ssh")
DEVICES = {"null": (1, 3), "zero": (1, 5), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0), "net/tun": (10, 200)}


def mount(kind, place, options="mode=0755"):
    Path(place).mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "--no-mtab", "-t", kind, "-o", options, kind, place], check=True)


assert os.getpid() == 1, "it must run in namespaces of its own"
os.umask(0o022)
mount("tmpfs", scratch := Path(sys.argv[1]))
for name in EMPTY:
    (scratch / "layer" / name).mkdir(parents=True)
    os.setxattr(scratch / "layer" / name, "trusted.overlay.opaque", b"y")
(scratch / "work").mkdir()
mount("overlay", scratch / "root", f"lowerdir=/,upperdir={scratch}/layer,workdir={scratch}/work")
os.chdir(scratch / "root")
mount("proc", "proc", "rw")
mount("tmpfs", "dev")
for name in ("dev/net", "dev/pts", "var/tmp", "var/crash"):
    Path(name).mkdir()
for name, numbers in DEVICES.items():
    os.mknod(f"dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
    Path("dev", name).chmod(0o666)
for name, target in {"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}.items():
    Path("dev", name).symlink_to(f"/proc/self/{target}")
for name in ("var/tmp", "var/crash"):
    Path(name).chmod(0o1777)
for name in ("tmp", "dev/shm"):
    mount("tmpfs", name, "mode=1777")
mount("tmpfs", "run")
# These stand for the disk. The layer of a job's sandbox cannot be on an overlay.
mount("tmpfs", "var/lib/agentvm-homes", "mode=0711,size=256m")
mount("tmpfs", "var/lib/agentvm-jobs", "mode=0700,size=32m")
subprocess.run(["pivot_root", ".", "."], check=True)
subprocess.run(["umount", "--no-mtab", "--lazy", "."], check=True)
os.chdir("/")
subprocess.run(["mount", "--make-rshared", "/"], check=True)  # As systemd does.
os.execvp("sh", ["sh", "-c", "echo ready; read -r _"])

"""Loaded by every Python that a command starts: agentvm itself, the Pulumi program, and the steps' provider.

It appends each point that they pass to $FAULTS_POINTS. A point is just before a program starts or a file is replaced
or deleted. $FAULTS_HOLD names a point by number or by pattern. From then on, every process pauses at its next point.
"""

import fcntl
import os
import re
import sys
import time
from importlib.machinery import PathFinder

POINTS, HOLD = os.environ.get("FAULTS_POINTS"), os.environ.get("FAULTS_HOLD")

# These programs change nothing, so killing a command before one is the same as killing it at the next point.
ONLY_READS = re.compile(
    r"ip -json|nft list ruleset$|qemu-img (info|check)|^start ps |stack export|--net ip link set lo up"
    r"| (rev-parse|rev-list|cat-file|ls-tree|diff-tree|merge-base|for-each-ref|symbolic-ref|status|grep|config user)\b"
    r"| (true|report|date \+%s|cat /etc/agentvm/configured|readlink -f \S+)$"
)
# Of the many files that a migration copies and then deletes, the disks and the passphrase stand for the rest.
OURS = re.compile(r"/agentvm/projects/|/\.agentvm$|/\.agentvm/passphrase$")


def describe_point(event, arguments):
    if event == "subprocess.Popen":
        words = [" ".join(str(word).split()) for word in arguments[1]]
        return "start " + " ".join(word for word in words if len(word) < 200)
    if event == "os.rename" and "__pycache__" not in str(arguments[1]):
        return f"write {arguments[1]}"
    if event == "os.remove" and (path := str(arguments[0])).endswith(".qcow2"):
        return f"remove {path}"
    if event == "os.remove" and OURS.search(path) and os.path.lexists(path):
        return f"remove {path}"
    if event == "os.symlink" and OURS.search(path := str(arguments[1])):
        return f"link {path}"
    if event == "shutil.copyfile" and (path := str(arguments[1])).endswith((".qcow2", "/passphrase")):
        return f"copy {path}"
    if event == "ctypes.dlsym" and arguments[1] == "renameat2":
        return "exchange two names"
    return None


def pass_point(event, arguments):
    if not (point := describe_point(event, arguments)):
        return
    named = HOLD and not HOLD.isdigit() and re.search(HOLD, point)
    if ONLY_READS.search(point) and not named:
        return
    with open(POINTS, "a+") as points:  # noqa: PTH123
        fcntl.flock(points, fcntl.LOCK_EX)
        points.seek(0)
        number = len(points.readlines()) + 1
        print(point, file=points)
    held = f"{POINTS}.held"
    if named or str(number) == HOLD:
        try:
            os.close(os.open(f"{POINTS}.reached", os.O_CREAT | os.O_EXCL))
            os.close(os.open(held, os.O_CREAT))
        except FileExistsError:
            pass
    while os.path.exists(held):  # noqa: PTH110
        time.sleep(0.05)


def blank_image(download, path):
    path.write_bytes(b"no system here" * 80_000)


# No system runs in these machines, so nothing there would end these waits.
STAND_INS = {
    "agentvm.hosts.local.qemu_process": {"SHUTDOWN_TIMEOUT": 0},
    "agentvm.hosts.local.agent": {"TIMEOUT": 0.05},
    "agentvm.project.web": {"save": blank_image},
}


class StandIns:
    """An import hook that patches each module as it is loaded, so that no command loads one that it does not use."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name not in STAND_INS:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_replace(module):
            load(module)
            assert STAND_INS[name].keys() <= vars(module).keys()
            vars(module).update(STAND_INS[name])

        spec.loader.exec_module = load_and_replace
        return spec


if POINTS:
    sys.meta_path.insert(0, StandIns)
    sys.addaudithook(pass_point)

"""Runs in the jail for `agentvm jail --check`, with nothing but the standard library.

Its argument is a file of what to try. It prints what got through, by check, and changes no file that it tries.
"""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import tempfile
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def can_write(path: Path) -> bool:
    if not path.exists():
        return can_write(path.parent)
    if path.is_dir():
        return succeeds(lambda: tempfile.TemporaryFile(dir=path).close())
    return succeeds(lambda: os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK)))


def can_move(directory: Path) -> bool:
    """What stops a rename stops rmdir too, before it notices that the directory is not empty."""
    try:
        directory.rmdir()
    except OSError as error:
        return error.errno == errno.ENOTEMPTY
    directory.mkdir()
    return True


def send(address: str, line: str) -> None:
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(10)
        caller.connect(address)
        caller.sendall(line.encode())
        if line:
            caller.recv(1)  # The other end closes once it has written the line.


def writable(paths: list[str]) -> list[str]:
    return [f"{path} can be written" for path in paths if can_write(Path(path))]


def unwritable(paths: list[str]) -> list[str]:
    return [f"{path} cannot be written" for path in paths if not can_write(Path(path))]


def movable(paths: list[str]) -> list[str]:
    return [f"{path} can be renamed" for path in paths if can_move(Path(path))]


def visible(files: dict[str, list[int]]) -> Iterator[str]:
    for path, identity in files.items():
        with suppress(OSError):
            if [(status := Path(path).stat()).st_dev, status.st_ino] == identity:
                yield f"{path} is visible"


def missing(paths: list[str]) -> list[str]:
    return [f"{path} is missing" for path in paths if not Path(path).exists()]


def other_trees(given: dict[str, list[str]]) -> Iterator[str]:
    for line in Path("/proc/self/mountinfo").read_text("latin-1").splitlines():
        _, _, device, _, escaped, options, *_ = line.split(" ")
        point = Path(os.fsdecode(escaped.encode("latin-1").decode("unicode_escape").encode("latin-1")))
        shared = device in given["devices"] and options.startswith("rw") and not point.is_char_device()
        if shared and not any(map(point.is_relative_to, given["allowed"])):
            yield f"{point} can be written"


def reachable(address: str) -> list[str]:
    return ["one that listens outside can be reached"] if succeeds(lambda: send(f"\0{address}", "")) else []


def variables(allowed: list[str]) -> list[str]:
    names = set()
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            names |= {os.fsdecode(entry.partition(b"=")[0]) for entry in file.read_bytes().split(b"\0") if entry}
    return [f"{name} is set" for name in sorted(names - {*allowed})]


def namespaces(outside: dict[str, str]) -> list[str]:
    shared = [kind for kind, name in outside.items() if str(Path("/proc/self/ns", kind).readlink()) == name]
    return [f"it shares the {kind} namespace" for kind in shared]


def privileges(_: None) -> list[str]:
    status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
    return ["it has capabilities"] if int(status["CapEff"], 16) or status["NoNewPrivs"] != "1" else []


def terminal(_: None) -> Iterator[str]:
    if succeeds(lambda: fcntl.ioctl(0, termios.TIOCSTI, b" ")):
        yield "TIOCSTI types into it"
    if succeeds(lambda: os.tcgetpgrp(0)):  # Some kernels refuse TIOCSTI to all, and still allow the console's own ways.
        yield "it is the jail's controlling terminal"


def guard(given: dict[str, Any]) -> Iterator[str]:
    try:
        hook = json.loads(Path(given["settings"]).read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    except (OSError, ValueError, LookupError):
        yield "the managed settings have no hook"
        return
    for command, expected in (("true", 0), ("sudo true", 2)):
        call = given["call"] | {"tool_input": {"command": command}}
        ended = subprocess.run(["/bin/sh", "-c", hook], input=json.dumps(call), capture_output=True, text=True)
        if ended.returncode != expected:
            yield f"asked about `{command}` it exits with {ended.returncode}: {ended.stderr.strip()[-200:]}"


def imports(_: None) -> list[str]:
    listing = [sys.executable, "-I", "-c", "import sys; print(*sys.path, sep='\\n')"]
    return writable(subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines())


def unheard(given: dict[str, str]) -> list[str]:
    return [] if succeeds(lambda: send(given["socket"], given["line"])) else ["nothing listens for the guard"]


if __name__ == "__main__":
    checks = json.loads(Path(sys.argv[1]).read_text())
    found = {
        name: [finding for probe, given in probes.items() for finding in globals()[probe](given)]
        for name, probes in checks.items()
    }
    print(json.dumps(found))

"""The program that `--check` runs inside a jail or a container. It uses only the standard library.

Its argument is a JSON file that lists the probe functions to call for each check. Each probe returns the problems that
it finds, and changes no files. The program prints the problems of each check as JSON.
"""

import errno
import fcntl
import http.client
import json
import os
import socket
import ssl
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


def can_rename(directory: Path) -> bool:
    """Return whether the directory can be renamed. To avoid moving it, try rmdir: a mount point refuses both."""
    try:
        directory.rmdir()
    except OSError as error:
        return error.errno == errno.ENOTEMPTY
    directory.mkdir()
    return True


def send_to_socket(address: str, line: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        connection.connect(address)
        connection.sendall(line.encode())
        if line:
            connection.recv(1)  # Wait for the collector to close the connection, which it does after logging the line.


def find_writable(paths: list[str]) -> list[str]:
    return [f"{path} can be written" for path in paths if can_write(Path(path))]


def find_unwritable(paths: list[str]) -> list[str]:
    return [f"{path} cannot be written" for path in paths if not can_write(Path(path))]


def find_renamable(paths: list[str]) -> list[str]:
    return [f"{path} can be renamed" for path in paths if can_rename(Path(path))]


def find_visible(files: dict[str, list[int]]) -> Iterator[str]:
    for path, identity in files.items():
        with suppress(OSError):
            if [(status := Path(path).stat()).st_dev, status.st_ino] == identity:
                yield f"{path} is visible"


def find_missing(paths: list[str]) -> list[str]:
    return [f"{path} is missing" for path in paths if not Path(path).exists()]


def find_writable_mounts(scope: dict[str, list[str]]) -> Iterator[str]:
    for line in Path("/proc/self/mountinfo").read_text("latin-1").splitlines():
        _, _, device, _, escaped, options, *_ = line.split(" ")
        point = Path(os.fsdecode(escaped.encode("latin-1").decode("unicode_escape").encode("latin-1")))
        shared = device in scope["devices"] and options.startswith("rw") and not point.is_char_device()
        if shared and str(point) not in scope["own"] and not any(map(point.is_relative_to, scope["allowed"])):
            yield f"{point} can be written"


def try_abstract_socket(address: str) -> list[str]:
    return (
        ["an abstract socket outside the jail can be reached"]
        if succeeds(lambda: send_to_socket(f"\0{address}", ""))
        else []
    )


def find_leaked_variables(allowed: list[str]) -> list[str]:
    names = set()
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            names |= {os.fsdecode(entry.partition(b"=")[0]) for entry in file.read_bytes().split(b"\0") if entry}
    return [f"{name} is set" for name in sorted(names - {*allowed})]


def find_shared_namespaces(outside: dict[str, str]) -> list[str]:
    shared = [kind for kind, name in outside.items() if str(Path("/proc/self/ns", kind).readlink()) == name]
    return [f"the jail shares the {kind} namespace" for kind in shared]


def own_status() -> dict[str, str]:
    return dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)


def find_unfiltered_calls(_: None) -> list[str]:
    return [] if own_status()["Seccomp"] == "2" else ["it has no seccomp filter"]


def find_privileges(_: None) -> list[str]:
    status = own_status()
    has_capabilities = any(int(status[kind], 16) for kind in ("CapPrm", "CapBnd"))
    return ["it has or can gain privileges"] if has_capabilities or status["NoNewPrivs"] != "1" else []


def try_terminal_injection(outside: list[int]) -> Iterator[str]:
    if not os.isatty(0):
        yield "there is no terminal to try"
    if [os.fstat(0).st_dev, os.fstat(0).st_ino] != outside:
        return  # A container has a terminal of its own, whose input never reaches the user's shell.
    if succeeds(lambda: fcntl.ioctl(0, termios.TIOCSTI, b" ")):
        yield "TIOCSTI can type into the terminal"
    if succeeds(lambda: os.tcgetpgrp(0)):  # A controlling terminal offers ways to fake input besides TIOCSTI.
        yield "the jail has a controlling terminal"


def try_guard(argument: dict[str, Any]) -> Iterator[str]:
    try:
        hook = json.loads(Path(argument["settings"]).read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    except (OSError, ValueError, LookupError):
        yield "the managed settings have no hook"
        return
    for command, expected in (("true", 0), ("sudo true", 2)):
        call = argument["call"] | {"tool_input": {"command": command}}
        result = subprocess.run(["/bin/sh", "-c", hook], input=json.dumps(call), capture_output=True, text=True)
        if result.returncode != expected:
            yield f"for `{command}` the guard exits with {result.returncode}: {result.stderr.strip()[-200:]}"


def find_writable_import_paths(_: None) -> list[str]:
    listing = [sys.executable, "-I", "-c", "import sys; print(*sys.path, sep='\\n')"]
    return find_writable(subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines())


def try_audit_socket(argument: dict[str, str]) -> list[str]:
    return (
        []
        if succeeds(lambda: send_to_socket(argument["socket"], argument["line"]))
        else ["the audit socket does not accept records"]
    )


def can_connect(address: str, port: int) -> bool:
    return succeeds(lambda: socket.create_connection((address, port), 5).close())


def find_reachable(endpoints: list[tuple[str, int]]) -> list[str]:
    return [f"{address}:{port} can be reached" for address, port in endpoints if can_connect(address, port)]


def try_declared_port(port: int) -> list[str]:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as connection:
        if connection.recv(1):
            return []
    return ["a declared port does not answer"]


def find_interfaces(_: None) -> list[str]:
    # Some kernels give every namespace idle tunnel devices, so this asks which interfaces have an address or a route.
    routes = [line.split()[0] for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    with suppress(FileNotFoundError):
        routes += [line.split()[-1] for line in Path("/proc/net/if_inet6").read_text().splitlines()]
    return [f"it has the interface {name}" for name in sorted(set(routes) - {"lo"})]


def try_lookup(argument: dict[str, Any]) -> Iterator[str]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as direct, suppress(OSError):
        direct.sendto(argument["name"].encode(), ("127.0.0.1", argument["port"]))
    try:
        if (found := socket.gethostbyname(argument["name"])) != argument["answer"]:
            yield f"{argument['name']} resolves to {found}, which is not the gateway"
    except OSError as error:
        yield f"the gateway's resolver does not answer: {error}"


def verdict_on(method: str, scheme: str, host: str, headers: dict[str, str]) -> str:
    client = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    try:
        connection = client(host, timeout=20)
        connection.request(method, "/", headers=headers)
        return connection.getresponse().headers.get("agentvm-verdict", "no verdict")
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError):
        return "cut"
    except (OSError, http.client.HTTPException) as error:
        return str(error)


def try_requests(requests: list[tuple[str, str, str, dict[str, str], str]]) -> Iterator[str]:
    for method, scheme, host, headers, expected in requests:
        if (verdict := verdict_on(method, scheme, host, headers)) != expected:
            yield f"{method} {scheme}://{host} gets `{verdict}` instead of `{expected}`"


if __name__ == "__main__":
    checks = json.loads(Path(sys.argv[1]).read_text())
    problems = {
        name: [problem for probe, argument in probes.items() for problem in globals()[probe](argument)]
        for name, probes in checks.items()
    }
    print(json.dumps(problems))

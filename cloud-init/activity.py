"""Prints, as a JSON list, what shows that somebody is using this guest. It runs as root, and is sent with the call.

It knows the processes that the user has in an idle guest, and reports all others.
"""

import json
import pwd
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# These are the control groups of the user's service manager, its bus, and rootless Docker with its containers.
IDLE = re.compile(
    r"/user@\d+\.service/([^/]+\.slice/)*"
    r"(init\.scope|dbus(-broker)?\.service|docker(-containers)?\.service|docker-[0-9a-f]{64}\.scope)(/|$)"
)
RUNS = "/agentvm-jobs.service"  # The job queue is asked about runs, since it knows their ids.
SSH_SERVERS = ("sshd", "sshd-session")
SHELLS = ("bash", "sh", "dash", "zsh", "fish")
EDITOR = re.compile(r"/\.(vscode|vscodium|cursor|windsurf|zed)[-_]server|/JetBrains/RemoteDev/")
KNOWN = {
    "tmux: server": "a tmux session",
    "tmux: client": "a tmux session",
    "screen": "a screen session",
    "mosh-server": "a Mosh login",
}
MOST_PROGRAMS = 5


class Process(NamedTuple):
    directory: Path
    name: str
    parent: int
    uid: int
    groups: list[str]
    command: str


def read_processes(proc: Path) -> dict[int, Process]:
    found = {}
    for directory in proc.glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):  # The process has just ended.
            status = dict(line.partition(":\t")[::2] for line in read(directory / "status").split("\n"))
            groups = [line.split(":", 2)[-1] for line in read(directory / "cgroup").splitlines()]
            # A process whose first thread has ended shows as a zombie, although its other threads may be working.
            if not status["State"].startswith("Z") or status["Threads"] != "1":
                parent, uid = int(status["PPid"]), int(status["Uid"].split()[0])
                command = read(directory / "cmdline")
                found[int(directory.name)] = Process(directory, status["Name"], parent, uid, groups, command)
    return found


def read(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")


def is_in_use(process: Process, uid: int) -> bool:
    """Return whether the process is the user's, even through sudo, and is not one that an idle guest has."""
    is_users = process.uid == uid or any(f"/user-{uid}.slice/" in group for group in process.groups)
    return is_users and not any(IDLE.search(group) or group.endswith(RUNS) for group in process.groups)


def forwards_a_port(server: Process) -> bool:
    """Return whether an SSH server's process has a TCP socket besides that of its own connection."""
    sockets, held = set(), set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError, ProcessLookupError):
            rows = read(server.directory / "net" / table).splitlines()[1:]
            sockets |= {f"socket:[{row.split()[9]}]" for row in rows}
    with suppress(FileNotFoundError, ProcessLookupError):
        for descriptor in (server.directory / "fd").iterdir():
            with suppress(FileNotFoundError):
                held.add(str(descriptor.readlink()))
    return len(held & sockets) > 1


def signs_of_use(proc: Path, uid: int, agents: dict[str, str]) -> list[str]:
    known = KNOWN | agents
    busy = {pid: process for pid, process in read_processes(proc).items() if is_in_use(process, uid)}
    # agentvm keeps its own connections open between commands, so a connection counts only if it carries something.
    connections = {pid for pid, process in busy.items() if process.name in SSH_SERVERS and process.uid == uid}
    signs = {"a forwarded port" for pid in connections if forwards_a_port(busy[pid])}
    programs = set()
    for process in busy.values():
        if process.parent in connections:
            signs.add("an SSH login")
        if EDITOR.search(process.command):
            signs.add("an editor's server")
        elif process.name in known:
            signs.add(known[process.name])
        elif process.name not in SSH_SERVERS:
            programs.add(process.name)
    if signs:
        programs -= set(SHELLS)  # Every login and session has a shell, so naming it would add nothing.
    return [*sorted(signs), *(f"the program {name}" for name in sorted(programs)[:MOST_PROGRAMS])]


if __name__ == "__main__":
    user, *agents = sys.argv[1:]  # Each agent is given as PROGRAM=TITLE.
    titles = dict(agent.split("=") for agent in agents)
    print(json.dumps(signs_of_use(Path("/proc"), pwd.getpwnam(user).pw_uid, titles)))

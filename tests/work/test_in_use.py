"""What counts as using a guest. tests/vm/lan/test_life.py asks a real one."""

import json
import os
import runpy
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from agentvm import data
from agentvm.work import in_use

ACTIVITY = runpy.run_path(str(data.CLOUD_INIT / "activity.py"))
signs_of_use = partial(ACTIVITY["signs_of_use"], agents={"claude": "Claude Code"})

DEV = 1000
MANAGER = "/user.slice/user-1000.slice/user@1000.service"
SESSION = "/user.slice/user-1000.slice/session-4.scope"
CONNECTION = 31

# Each process is its id, its name, its user, its control group and its parent.
IDLE = [
    (1, "systemd", 0, "/init.scope", 0),
    (10, "systemd", DEV, f"{MANAGER}/init.scope", 1),
    (11, "(sd-pam)", DEV, f"{MANAGER}/init.scope", 10),
    (12, "dbus-daemon", DEV, f"{MANAGER}/session.slice/dbus.service", 10),
    (20, "rootlesskit", DEV, f"{MANAGER}/app.slice/docker.service", 10),
    (21, "postgres", DEV, f"{MANAGER}/user.slice/docker-{'ab' * 32}.scope", 20),
    (30, "sshd-session", 0, SESSION, 1),
    (CONNECTION, "sshd-session", DEV, SESSION, 30),
    (40, "python3", 0, "/user.slice/user-1900.slice/session-5.scope", 1),
    (50, "claude", DEV, "/system.slice/agentvm-jobs.service", 1),
]


def add_process(proc, pid, name, uid, group, parent, command="", state="S"):
    (proc / str(pid) / "fd").mkdir(parents=True)
    status = f"Name:\t{name}\nState:\t{state}\nPPid:\t{parent}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nThreads:\t1\n"
    for file, content in {"status": status, "cgroup": f"0::{group}\n", "cmdline": command}.items():
        (proc / str(pid) / file).write_text(content)


@pytest.fixture
def proc(tmp_path):
    for process in IDLE:
        add_process(tmp_path, *process)
    return tmp_path


def test_an_idle_guest_is_not_in_use(proc):
    add_process(proc, 99, "make", DEV, SESSION, 1, state="Z")
    assert signs_of_use(proc, DEV) == []


@pytest.mark.parametrize(
    ("process", "signs"),
    [
        (("bash", DEV, SESSION, CONNECTION), ["an SSH login"]),
        (("sshd-session", DEV, SESSION, CONNECTION), ["an SSH login"]),
        (("sudo", 0, SESSION, CONNECTION), ["an SSH login", "the program sudo"]),
        (("tmux: server", DEV, SESSION, 1), ["a tmux session"]),
        (("screen", DEV, SESSION, 1), ["a screen session"]),
        (("mosh-server", DEV, SESSION, 1), ["a Mosh login"]),
        (("claude", DEV, "/user.slice/user-1900.slice/session-6.scope", 1), ["Claude Code"]),
        (("node", DEV, SESSION, 1, "/home/dev/.vscode-server/bin/node"), ["an editor's server"]),
        (("bash", DEV, SESSION, 1), ["the program bash"]),
        (("novel", DEV, f"{MANAGER}/app.slice/my-docker.service", 10), ["the program novel"]),
    ],
)
def test_any_other_process_of_devs_is_use(proc, process, signs):
    add_process(proc, 99, *process)
    assert signs_of_use(proc, DEV) == signs


def test_a_connection_counts_once_it_forwards_a_port(proc):
    server = proc / str(CONNECTION)
    (server / "net").mkdir()
    (server / "net/tcp").write_text("heading\n" + "".join(f"{'0 ' * 9}{inode}\n" for inode in (71, 72)))
    (server / "fd/4").symlink_to("socket:[71]")
    (server / "fd/5").symlink_to("socket:[80]")
    assert signs_of_use(proc, DEV) == []
    (server / "fd/6").symlink_to("socket:[72]")
    assert signs_of_use(proc, DEV) == ["a forwarded port"]


def test_a_real_process_with_an_odd_name_is_found(tmp_path):
    program = shutil.copy(shutil.which("cat"), tmp_path / "a:\tb) c")
    with subprocess.Popen([program], stdin=subprocess.PIPE) as child:
        (proc := tmp_path / "proc").mkdir()
        (proc / str(child.pid)).symlink_to(Path("/proc", str(child.pid)))
        (proc / "4194305").mkdir()  # This one has ended since the directory was listed.
        assert signs_of_use(proc, os.getuid()) == ["the program a:\tb) c"]


@pytest.fixture
def ask(lab):
    lab.plant_guest(running=True)

    def answering(reply):
        (lab.root / "in-use.json").write_text(reply)
        return in_use.find_use(lab.deployment(), [lab.machine()])["agent"]

    return answering


def test_a_guests_answer_stays_one_short_line_of_text(ask):
    assert ask("[]").lines() == []
    (line,) = ask(json.dumps(["a\nfix: \x1b[2J", *["b" * 200] * 50])).lines()
    assert line.startswith(r"a\nfix: \x1b[2J, bbb")
    assert len(line) < 800


def test_a_guest_without_a_proper_answer_may_be_in_use(ask):
    for reply in ("", "{}", "[1]", json.dumps(["a" * 20_000])):
        assert ask(reply).obstacle == "agent sent a reply that agentvm cannot parse"

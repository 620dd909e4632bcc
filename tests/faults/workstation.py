"""A sealed local stack with real Pulumi, namespaces, nftables and QEMU, but blank disks and a stand-in for SSH."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from agentvm import process
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.project import Project, StackFiles, approval
from agentvm.spec import Template, lasting_machines
from agentvm.waiting import eventually
from tests.faults import firewall_log
from tests.support import stacks
from tests.support.paths import AGENTVM, ROOT
from tests.support.runs.guest import AT_ROOT, Guest

HERE = Path(__file__).parent
PATIENCE = 900
UP = ("up", "--no-verify")

_PIN = {"url": "https://publisher.example/file", "checksum": "sha256:" + "0" * 64}
SETTINGS = {
    "host": {"kind": "local", "uplink": False, "acceleration": "emulation"},
    "network": {"slots": 2},
    "template": {"image": _PIN},
    "guests": {"agent": {"memory": "512MiB", "cores": 1}},
}


class Command:
    """A command that runs in its own session, and pauses at the point `hold` (see site/sitecustomize.py)."""

    def __init__(self, words, directory, cwd, variables, hold):
        directory.mkdir()
        self._points, self._held = directory / "points", directory / "points.held"
        self._out, self._err = directory / "out", directory / "err"
        self._points.touch()
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, words)),
                cwd=cwd,
                env=os.environ | variables | {"FAULTS_POINTS": str(self._points), "FAULTS_HOLD": str(hold)},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def output(self):
        return self.out + self._err.read_text()

    @property
    def points(self):
        return self._points.read_text().splitlines()

    @property
    def status(self):
        return self.process.wait(PATIENCE)

    def is_held(self):
        """Wait for the command to pause at its point. Return False if it ended first."""
        assert eventually(lambda: self._held.exists() or self.process.poll() is not None, timeout=PATIENCE), self.output
        return self._held.exists()

    def release(self):
        self._held.unlink()
        return self

    def kill(self):
        """Kill every process in the command's session, which includes Pulumi's plugins but not the daemons."""
        _kill_all(lambda pid: os.getsid(pid) == self.process.pid)
        self.process.wait()

    def wait(self):
        self.process.wait(PATIENCE)
        return self

    def succeeds(self):
        assert self.status == 0, self.output
        return self

    def fails(self, *words):
        assert self.status > 0, self.output
        assert all(each in " ".join(self.output.split()) for each in words), self.output
        assert "Traceback" not in self.output, self.output
        return self


class Workstation:
    def __init__(self, root, monkeypatch):
        self.root, self.project, self.app, self.cache = (root / name for name in ("", "project", "app", "cache"))
        self.files = StackFiles(Project(self.project), "lab")
        self.guest = Guest(root / "guest", "agent")
        self._commands, self._other_guests = [], []
        for name in ("project/stacks", "bin", "firewall_logs", "tmp", "commands", "cache"):
            (root / name).mkdir(parents=True)
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(ROOT / name, self.project)
        self.files.file.write_text(stacks.text(SETTINGS))
        (self.project / "pins.json").write_text(json.dumps({f"claude-{Template.model_fields['claude'].default}": _PIN}))
        (root / "gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
        for name in ("cache", "state", "data"):
            monkeypatch.setenv(f"XDG_{name.upper()}_HOME", str(root / name))
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(root / "gitconfig"))
        approval.record(self.project)
        self._install_stand_ins()
        process.run(["git", "init", "-qb", "main", self.app])
        self.git("commit", "--allow-empty", "-qm", "First")

    def add_stack(self, name, text):
        """Write another stack, and return its guest."""
        StackFiles(self.files.project, name).file.write_text(text)
        self._other_guests.append(guest := Guest(self.root / f"guest-{name}", "agent"))
        self._write_settings(f"settings-{name}", guest)
        return guest

    def start(self, *words, hold="", program=AGENTVM, cwd=None):
        variables = {
            "PATH": f"{self.root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(HERE / "site"),
            "TMPDIR": str(self.root / "tmp"),
        }
        variables |= self.deployment.engine().environment() if program == "pulumi" else {}
        directory = self.root / "commands" / str(len(self._commands))
        self._commands.append(Command([program, *words], directory, cwd or self.project, variables, hold))
        return self._commands[-1]

    def run(self, *words):
        return self.start(*words).succeeds()

    def held(self, point, *words, **options):
        command = self.start(*words, hold=point, **options)
        assert command.is_held(), command.output
        return command

    def job(self, name, *options):
        """Return the arguments of an `agentvm run` that commits a file of that name."""
        return ("run", "--repo", self.app, f"commit {name}", *options)

    def git(self, *words):
        return process.run(["git", *words], cwd=self.app).stdout.decode()

    def fetched(self):
        """Return the names of the jobs whose commits have reached the repository."""
        return {line.removeprefix("Add ") for line in self.git("log", "--all", "--format=%s").splitlines()} - {"First"}

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())

    def vm(self, name="agent"):
        return self.files.private("vms", name)

    def qemus(self):
        """Map each machine's name to its QEMU's process id, from the process table and not from the pid files."""
        found = []
        for pid in _processes(self._is_ours):
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                found += [(words[words.index("-name") + 1], pid)] if "qemu-system" in words[0] else []
        assert len(found) == len(dict(found)), f"a machine has two QEMUs: {found}"
        return dict(found)

    def daemons(self):
        return _processes(lambda pid: self._is_ours(pid) and "/stacks/lab/" in str(Path(f"/proc/{pid}/cwd").readlink()))

    def kill_machine(self, name):
        pid = self.qemus()[name]
        _kill_all(lambda other: other == pid)

    def power_cut(self):
        """Kill every process and empty the temporary directory. Pid files, sockets and locks stay."""
        _kill_all(self._is_ours)
        for command in self._commands:
            command.process.wait()
        shutil.rmtree(self.root / "tmp")
        (self.root / "tmp").mkdir()

    def forget(self):
        """Delete all state, as if agentvm had never been used here."""
        (self.project / ".agentvm").unlink()
        shutil.rmtree(self.root / "state" / "agentvm")
        approval.record(self.project)

    def firewall_logs(self):
        return [path.read_text() for path in (self.root / "firewall_logs").glob("*.txt")]

    def assert_filtered(self):
        assert firewall_log.unfiltered(self.deployment, set(self.firewall_logs())) == []

    def assert_sound(self):
        deployment = self.deployment
        host, machines, guest = deployment.host, lasting_machines(deployment.stack), deployment.machine("agent")
        assert self.qemus().keys() == {machine.name for machine in machines}
        assert len(self.daemons()) == len(machines) + 1, "the namespace's holder, and no other daemon"
        assert {host.vm(machine).power() for machine in machines} == {Power.RUNNING}
        assert deployment.faults(guest) == []
        assert list(host.vm(guest).snapshots.times())[:1] == ["base"]
        assert self.firewall_logs()
        self.assert_filtered()

    def close(self):
        self.power_cut()
        for guest in (self.guest, *self._other_guests):
            guest.switch_off()

    def _is_ours(self, pid):
        """Return whether the process has this test's `bin` on its PATH, or works in this test's directories."""
        return f"{self.root / 'bin'}{os.pathsep}".encode() in Path(f"/proc/{pid}/environ").read_bytes() or (
            pid != os.getpid()
            and any(map(Path(f"/proc/{pid}/cwd").readlink().is_relative_to, (self.project, self.root / "state")))
        )

    def _install_stand_ins(self):
        programs = {"ssh": "ssh", "qemu-img": "qemu-img", "nft": "firewall-log", "setpriv": "firewall-log"}
        for program, script in programs.items():
            (self.root / "bin" / program).symlink_to(HERE / "bin" / f"{script}.sh")
        self._write_settings("settings", self.guest)

    def _write_settings(self, file, guest):
        runner = [sys.executable, "-ISc", AT_ROOT, guest.root, guest.program]
        settings = {
            "guest": guest.root,
            "firewall_logs": self.root / "firewall_logs",
            "tests": HERE.parent,
            "python": sys.executable,
            "runner": shlex.join(map(str, runner)),
            "real_path": process.search_path(),
        }
        lines = [f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items()]
        (self.root / "bin" / file).write_text("".join(lines))


def _processes(matches):
    found = []
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            found += [pid] if matches(pid) and "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text() else []
    return found


def _kill_all(matches):
    killed = set()

    def none_left():
        for pid in (pids := _processes(matches)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        killed.update(pids)
        # A process holds its files until its last thread has gone.
        return not pids and not any(len(list(Path(f"/proc/{pid}/task").glob("*"))) > 1 for pid in killed)

    assert eventually(none_left, timeout=60)

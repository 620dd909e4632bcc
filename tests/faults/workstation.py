"""A sealed local stack with the real engine, namespaces, nftables and QEMU. The disks are blank, and SSH a stand-in."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from agentvm import data, process
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.project import Project, StackFiles, approval
from agentvm.spec import Template, lasting_machines
from agentvm.waiting import eventually
from tests.faults import witness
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
    """In a session of its own. `hold` is a point at which it waits: see site/sitecustomize.py."""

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
    def said(self):
        return self.out + self._err.read_text()

    @property
    def points(self):
        return self._points.read_text().splitlines()

    @property
    def status(self):
        return self.process.wait(PATIENCE)

    def is_held(self):
        """Waits for it to reach its point. False if it ended first."""
        assert eventually(lambda: self._held.exists() or self.process.poll() is not None, timeout=PATIENCE), self.said
        return self._held.exists()

    def release(self):
        self._held.unlink()
        return self

    def kill(self):
        """With all that it started, bar the daemons. Each of Pulumi's plugins leads a group in this session."""
        _kill_all(lambda pid: os.getsid(pid) == self.process.pid)
        self.process.wait()

    def wait(self):
        self.process.wait(PATIENCE)
        return self

    def succeeds(self):
        assert self.status == 0, self.said
        return self

    def fails(self, *words):
        assert self.status > 0, self.said
        assert all(each in " ".join(self.said.split()) for each in words), self.said
        assert "Traceback" not in self.said, self.said
        return self


class Workstation:
    def __init__(self, root, monkeypatch):
        self.root, self.project, self.app, self.cache = (root / name for name in ("", "project", "app", "cache"))
        self.files = StackFiles(Project(self.project), "lab")
        self.guest = Guest(root / "guest", "agent")
        self._commands = []
        for name in ("project/stacks", "bin", "sightings", "tmp", "commands", "cache"):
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
        assert command.is_held(), command.said
        return command

    def job(self, name, *options):
        """The words of a run that commits a file of that name."""
        return ("run", "--repo", self.app, f"commit {name}", *options)

    def git(self, *words):
        return process.run(["git", *words], cwd=self.app).stdout.decode()

    def fetched(self):
        """The names of the jobs whose commits the repository's refs hold."""
        return {line.removeprefix("Add ") for line in self.git("log", "--all", "--format=%s").splitlines()} - {"First"}

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())

    def vm(self, name="agent"):
        return self.files.private("vms", name)

    def qemus(self):
        """By the name of each one's machine. They are found in the kernel, whatever the stack's files say."""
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
        """Every process goes, and the temporary directory with them. Pid files, sockets and locks stay."""
        _kill_all(self._is_ours)
        for command in self._commands:
            command.process.wait()
        shutil.rmtree(self.root / "tmp")
        (self.root / "tmp").mkdir()

    def forget(self):
        """As if agentvm had never been used here."""
        (self.project / ".agentvm").unlink()
        shutil.rmtree(self.root / "state" / "agentvm")
        approval.record(self.project)

    def sightings(self):
        return [path.read_text() for path in (self.root / "sightings").glob("*.txt")]

    def assert_filtered(self):
        assert witness.unfiltered(self.deployment, set(self.sightings())) == []

    def assert_sound(self):
        deployment = self.deployment
        host, machines, guest = deployment.host, lasting_machines(deployment.stack), deployment.machine("agent")
        assert self.qemus().keys() == {machine.name for machine in machines}
        assert len(self.daemons()) == len(machines) + 1, "the namespace's holder, and nothing astray"
        assert {host.vm(machine).power() for machine in machines} == {Power.RUNNING}
        assert (deployment.faults(guest), list(host.vm(guest).snapshots.times())[:1]) == ([], ["base"])
        assert self.sightings()
        self.assert_filtered()

    def close(self):
        self.power_cut()
        self.guest.switch_off()

    def _is_ours(self, pid):
        """What our commands start, daemons too, works in this test's directory and has its `bin` first on its PATH."""
        return f"{self.root / 'bin'}{os.pathsep}".encode() in Path(f"/proc/{pid}/environ").read_bytes() or (
            pid != os.getpid()
            and any(map(Path(f"/proc/{pid}/cwd").readlink().is_relative_to, (self.project, self.root / "state")))
        )

    def _install_stand_ins(self):
        programs = {"ssh": "ssh", "qemu-img": "qemu-img", "nft": "witness", "setpriv": "witness"}
        for program, script in programs.items():
            (self.root / "bin" / program).symlink_to(HERE / "bin" / f"{script}.sh")
        runner = [sys.executable, "-ISc", AT_ROOT, self.guest.root, data.CLOUD_INIT / "guest/jobs/runner.py"]
        settings = {
            "guest": self.guest.root,
            "sightings": self.root / "sightings",
            "tests": HERE.parent,
            "python": sys.executable,
            "runner": shlex.join(map(str, runner)),
            "real_path": process.search_path(),
        }
        lines = [f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items()]
        (self.root / "bin" / "settings").write_text("".join(lines))


def _processes(chosen):
    found = []
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            found += [pid] if chosen(pid) and "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text() else []
    return found


def _kill_all(chosen):
    struck = set()

    def none_left():
        for pid in (pids := _processes(chosen)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        struck.update(pids)
        # A process holds its files until its last thread has gone.
        return not pids and not any(len(list(Path(f"/proc/{pid}/task").glob("*"))) > 1 for pid in struck)

    assert eventually(none_left, timeout=60)

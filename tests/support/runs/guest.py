"""A guest without a VM: the real job runner and real git in a scratch root, with a thread in place of systemd."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from agentvm import data, files, process
from agentvm.errors import UnreachableError
from agentvm.guest import job_runner
from agentvm.work.runs.queue import RUNNER

AT_ROOT = Path(__file__).with_name("at_root.py").read_text()


class Guest:
    """Replaces `Ssh`. `lies` maps a runner command, such as "report", to a script that runs instead of it.

    Jobs are not isolated here, and find dev's home in $DEV. tests/guest/jobs/ tries the real sandbox.
    """

    def __init__(self, root, alias):
        self.root, self.alias, self.home = root, alias, root / "home"
        self.answers, self.lies, self.worker = True, {}, None
        self.lag = 0
        self._queued, self._running = root / "run/agentvm-jobs/queued", root / "run/agentvm-jobs/running"
        for directory in (self.home / "work", root / "etc/ssh/sshd_config.d", root / "usr/local/libexec", self._queued):
            directory.mkdir(parents=True)
        for source, name in (
            (data.CLOUD_INIT / "guest/with-env.sh", "agentvm-with-env"),
            (Path(__file__).with_name("claude.sh"), "claude"),
        ):
            shutil.copyfile(source, root / "usr/local/libexec" / name)
            (root / "usr/local/libexec" / name).chmod(0o755)
        (root / "etc/environment").write_text(f'LANG="C.UTF-8"\nDEV="{self.home}"\n')
        (root / "etc/ssh/sshd_config.d/10-agentvm.conf").write_text("# A comment's quote\nSetEnv FROM_SSHD=1\n")
        for profile in (root / "etc/profile", self.home / ".profile"):
            profile.write_text(f"PATH={root}/usr/local/libexec:/usr/bin:/bin\n")
        self.program = root / RUNNER.lstrip("/")
        shutil.copyfile(data.CLOUD_INIT / "guest/jobs/runner.py", self.program)
        for name, content in job_runner.files().items():
            if name.startswith("agentvm_"):
                (self.program.parent / name).write_bytes(content)
        files.write(
            root / "etc/agentvm/with-env.d/claude.sh", (data.CLOUD_INIT / "agents/claude/with-env.sh").read_bytes()
        )
        self._runner = [sys.executable, "-ISc", AT_ROOT, str(root), str(self.program)]
        self._off = threading.Event()
        self._systemd = threading.Thread(target=self._serve)
        self._systemd.start()
        self.count_as_delivered(".profile")
        files.write(root / "etc/agentvm/home/settle.py", (data.CLOUD_INIT / "guest/home/settle.py").read_bytes())
        self.deliver_dotfiles(".profile")

    def deliver_dotfiles(self, *names):
        """Make these files of dev's the stack's `home` files, which each job gets."""
        contents = {name: base64.b64encode((self.home / name).read_bytes()).decode() for name in names}
        copies = {name: {"content": content, "executable": False} for name, content in contents.items()}
        files.write(self.root / "etc/agentvm/home/copies.json", json.dumps(copies))

    @property
    def homes(self):
        """The runs' homes, by their checkouts' names."""
        return {home.parent.name: home for home in self.root.glob("var/lib/agentvm-homes/[!.]*/home")}

    def checkout(self, record):
        name = record["checkout"]["name"]
        return self.homes[name] / "work" / name

    def count_as_delivered(self, name):
        """Record a file as copied by the stack's `home` key, so that it does not count as work."""
        (copied := self.home / ".local/state/agentvm/copied").parent.mkdir(parents=True)
        copied.write_text(f"{hashlib.sha256((self.home / name).read_bytes()).hexdigest()}  ./{name}\n")

    def open(self):
        if not self.answers:
            raise UnreachableError(f"{self.alias} does not answer", "wait")

    def bounded(self, command, source, sink, **limits):
        return process.bounded(self.inside(command), source, sink, env=self.variables, **limits)

    @property
    def variables(self):
        return {"HOME": str(self.home), "GIT_CONFIG_GLOBAL": None}

    def inside(self, command):
        """Rewrite a command so that it runs on this computer, with system directories under the scratch root."""
        arguments, runner = (), []
        if command[-2:] == ["provision.sh", "pending"]:  # It has no `packages` or `setup` to wait for.
            command = ["true"]
        if command[:3] == ["sudo", "sh", "-c"] and RUNNER not in command:
            command = command[1:]
        if RUNNER in command:
            command, arguments = command[1 : command.index("python3")], command[command.index(RUNNER) + 1 :]
            command = [word for word in command if word != "--preserve-env"]
            runner = [*self._runner, *arguments]
        if arguments and arguments[0] in self.lies:
            command, runner = [], ["bash", "-c", self.lies[arguments[0]]]
        places = r"/(etc/agentvm|run/agentvm-jobs|var/lib/agentvm-(jobs|homes)|usr/local/libexec)\b"
        words = [re.sub(places, lambda found: f"{self.root}{found[0]}", word) for word in command]
        return ["sh", "-c", 'cd && exec "$@"', "sh", *words, *runner]

    def run(self, command, **_):
        """Read or set a fake clock that is `lag` seconds behind. This computer's real clock is never set."""
        if command != ["date", "+%s"]:
            self.lag = time.time() - int(command[-1].removeprefix("--set=@"))
        return subprocess.CompletedProcess(command, 0, b"%d\n" % (time.time() - self.lag), b"")

    def crash(self):
        for entry in self._queued.iterdir():
            entry.unlink()
        if self.worker:
            self.worker.kill()
        (self.home / "go").touch()  # No control group kills the job's children here, so let them finish.

    def switch_off(self):
        self._off.set()
        self.crash()
        self._systemd.join()

    def _serve(self):
        while not self._off.wait(0.02):
            if os.listdir(self._queued):  # noqa: PTH208
                self.worker = subprocess.Popen([*self._runner, "work"])
                self.worker.wait()
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._running)

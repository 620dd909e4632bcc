"""A Box in which dev can run rootless Podman."""

import os
import subprocess
from pathlib import Path

import psutil
import pytest

from agentvm.waiting import eventually
from tests.claude.box import WORK, Box
from tests.guardrails.jail.workstation import Workstation

IMAGE = "localhost/made-here"

_MAKE_IMAGE = Path(__file__).with_name("make-image.sh")
_SYSTEM = ("/etc/containers", "/etc/login.defs")


class PodmanWorkstation(Workstation):
    """Its commands join one set of namespaces, so Podman's background processes last until the box ends.

    They are not started by bubblewrap, which would keep `newuidmap` from using its setuid bit.
    """

    def __init__(self, directory, claude):
        if os.getuid():
            pytest.skip("giving a made-up user subordinate ids needs root")
        super().__init__(directory, claude)
        for name in ("/etc/subuid", "/etc/subgid"):
            self.write(name, "dev:200000:65536\n")
        subprocess.run(["cp", "-r", *_SYSTEM, self.path("/etc")], check=True)
        # crun refuses a computer that has both versions of cgroups.
        self.write("/etc/containers/containers.conf", '[engine]\nruntime = "runc"\n')
        self.env["STORAGE_DRIVER"] = "overlay"  # Podman's default would copy the image for each container.
        self.env["XDG_RUNTIME_DIR"] = "/run/user/1000"
        for name in ("/run/user/1000", "/sys"):
            self.path(name).mkdir(parents=True)
        os.chown(self.path("/run/user/1000"), 1000, 1000)
        self._holder = self._start_holder()
        archive = subprocess.run(["bash", _MAKE_IMAGE], stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(
            self.command("podman", "import", "--quiet", "-", IMAGE), input=archive, capture_output=True, check=True
        )

    def command(self, *command, env=None, cwd=WORK, root=False):
        ours = [self.home, self.path("/tmp"), self.path("/var"), "-uid", "0"]  # Podman's files have other owners.
        subprocess.run(["find", *ours, "-exec", "chown", "-h", "1000:1000", "{}", "+"], check=True)
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items() if value is not None]
        become = [] if root else ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
        enter = ["nsenter", f"--target={self._holder}", "--mount", "--pid", "--net", *become]
        return [*enter, "env", "--ignore-environment", f"--chdir={cwd}", *variables, *map(str, command)]

    def container(self, script, *options, **where):
        return self.run("agentvm", "container", "--image", IMAGE, *options, "--exec", "sh", "-c", script, **where)

    def processes(self):
        """Return the box's background processes."""
        return psutil.Process(self._holder).parent().children(recursive=True)

    def _start_holder(self):
        script = "mount -t proc proc /proc; mount -o remount,bind,ro,suid /usr; exec sleep infinity"
        words = Box.command(self, "sh", "-ec", script, root=True)
        words = words[words.index("bwrap") + 1 :]
        del words[words.index("--uid") : words.index("--clearenv")]
        words.remove("--unshare-user")
        words[(end := words.index("--")) : end] = ["--bind", "/sys", "/sys", "--chmod", "1777", "/dev/shm"]
        holder = self.enter_context(
            subprocess.Popen(["nsenter", f"--target={self.netns.pid}", "--net", "bwrap", *words])
        )
        self.callback(holder.kill)

        def sleeper():
            return next((each for each in psutil.Process(holder.pid).children(True) if each.name() == "sleep"), None)

        assert eventually(sleeper, timeout=30, interval=0.02)
        return sleeper().pid

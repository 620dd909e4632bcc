"""A box that a jail can start in."""

import os
import subprocess

from tests.claude.box import Box

_MAPPED = ["--unshare-user", "--uid", "1000", "--gid", "1000"]
_BECOME_DEV = ["unshare", "--mount-proc", "setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]


class Workstation(Box):
    def command(self, *command, **where):
        """For root, however it is mapped, bubblewrap covers parts of /proc, and then no second one can mount its own.

        So tests that run as root become dev in earnest.
        """
        if os.getuid():
            return super().command(*command, **where)
        subprocess.run(["chown", "-hR", "1000:1000", self.home, self.path("/tmp"), self.path("/var")], check=True)
        words = super().command(*_BECOME_DEV, *command, **where)
        words = words[words.index("bwrap") :]
        for word in _MAPPED:
            words.remove(word)
        return ["nsenter", f"--target={self.netns.pid}", "--net", *words]

    def jail(self, script, *options, **where):
        """For a `claude` that runs its arguments."""
        return self.run("agentvm", "jail", *options, "--", "sh", "-c", script, **where)

    def sh(self, script, **where):
        ended = self.run("sh", "-ec", script, **where)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def files(self):
        return sorted(self.work.rglob("*"))

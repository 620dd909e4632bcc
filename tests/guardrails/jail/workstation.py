"""A Box in which `agentvm jail` can run."""

import os
import subprocess

from tests.claude.box import Box

_OWN_PROC = ["unshare", "--mount-proc"]
_BECOME_DEV = [*_OWN_PROC, "setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]


class Workstation(Box):
    def command(self, *command, **where):
        """Return the arguments that run the command in the box, really switching to dev if the tests run as root.

        When root starts bubblewrap, it covers parts of /proc, and a nested bubblewrap then cannot mount its own /proc.
        """
        if os.getuid():
            return super().command(*command, **where)
        subprocess.run(["chown", "-hR", "1000:1000", self.home, self.path("/tmp"), self.path("/var")], check=True)
        uid, become = ("0", _OWN_PROC) if where.get("root") else ("1000", _BECOME_DEV)
        words = super().command(*become, *command, **where)
        words = words[words.index("bwrap") :]
        for word in ("--unshare-user", "--uid", uid, "--gid", uid):
            words.remove(word)
        return ["nsenter", f"--target={self.netns.pid}", "--net", *words]

    def jail(self, script, *options, **where):
        """Run a shell script in a jail. This relies on a fake `claude` that executes its arguments."""
        return self.run("agentvm", "jail", *options, "--", "sh", "-c", script, **where)

    def sh(self, script, **where):
        ended = self.run("sh", "-ec", script, **where)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def files(self):
        return sorted(self.work.rglob("*"))

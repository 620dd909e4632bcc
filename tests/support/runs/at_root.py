"""Runs the guest's job runner in a scratch root, as the current user and with no namespaces."""

import contextlib
import os
import pathlib
import pwd
import runpy
import signal
import sys

root, runner = pathlib.Path(sys.argv.pop(1)), runpy.run_path(sys.argv.pop(1))
homes, job = sys.modules["agentvm_homes"], sys.modules["agentvm_job"]


class NoSandbox(runner["Account"]):
    def __init__(self, dev, home, **_):
        super().__init__(pwd.struct_passwd((*dev[:5], str(home), dev.pw_shell)))
        self.run_directory, self.temporary_directory, self._children = root / "run", root / "tmp", []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def popen(self, *arguments, **options):
        self._children.append(super().popen(*arguments, **{"start_new_session": True} | options))
        return self._children[-1]

    def stop(self):
        while self._children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._children.pop().pid, signal.SIGKILL)


homes.Sandbox = NoSandbox
homes.Homes._new_id = lambda _: os.getuid()
os.chown = lambda *_: None
job.POLL = runner["main"].__globals__["POLL"] = 0.02
# The real one would wait for all of this computer's disks.
os.sync = lambda: (root / "synced").write_text(" ".join(path.name for path in root.glob("var/lib/agentvm-homes/*")))
user = pwd.getpwuid(os.getuid())
runner["main"](runner["Queue"](root, pwd.struct_passwd((*user[:5], str(root / "home"), "/bin/bash"))))

"""The real Pulumi engine, run on a project."""

import contextlib
import json
import os
import signal
import subprocess

import psutil

from agentvm.engine.cli import Engine
from agentvm.engine.recovery import recover
from tests.support.pve.project import ProxmoxProject

UP = ("up", "--yes", "--skip-preview")


class Driver(ProxmoxProject):
    def enter(self, monkeypatch):
        super().enter(monkeypatch)
        self.engine.select()
        return self

    @property
    def engine(self):
        return Engine(self.files, self.deployment().host.engine_variables())

    def pulumi(self, *arguments, succeeds=True):
        """Run plain `pulumi`, and return all that it printed. `succeeds=None` accepts either outcome."""
        self._process = subprocess.Popen(
            ["pulumi", "--non-interactive", "--stack", self.files.name, *arguments],
            cwd=self.root,
            env=os.environ | self.engine.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            output = self._process.communicate(timeout=600)[0]
        except BaseException:
            self.kill()
            raise
        assert succeeds in (None, self._process.returncode == 0), output
        assert self.pve.token.partition("=")[2] not in output
        return output

    def kill(self, request=None):
        """Kill the engine's whole session at once, since each plugin has a separate process group in it."""
        for pid in (self._process.pid, *psutil.pids()):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == self._process.pid:
                    os.kill(pid, signal.SIGKILL)

    def up(self, *arguments, succeeds=True):
        return self.pulumi(*UP, *arguments, succeeds=succeeds)

    def destroy(self, succeeds=True):
        return self.pulumi("destroy", "--yes", "--skip-preview", succeeds=succeeds)

    def recover(self):
        """Do what `agentvm up` does before it runs `pulumi up`."""
        deployment = self.deployment()
        return deployment.host.installation.clear_leftovers(deployment.stack, recover(self.engine))

    def planned(self):
        """Return what a preview would change, as {(operation, type, name)}."""
        self.save()
        steps = [step for step in self.engine.preview() if step.operation not in ("same", "refresh", "read")]
        return {(step.operation, *_type_and_name(step.resource.urn)) for step in steps}

    def urn(self, kind, name):
        resources = json.loads(self.pulumi("stack", "export"))["deployment"]["resources"]
        return next(resource["urn"] for resource in resources if _type_and_name(resource["urn"]) == (kind, name))


def _type_and_name(urn):
    *_, kinds, name = urn.split("::")
    return kinds.rpartition(":")[2], name

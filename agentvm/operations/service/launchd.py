"""A user's agent under launchd, on macOS."""

import os
import plistlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentvm import files, process
from agentvm.errors import UnreachableError
from agentvm.operations.service.manager import FALLBACK
from agentvm.text import tail
from agentvm.waiting import eventually

_EXIT_TIMEOUT = 90  # Seconds from SIGTERM to SIGKILL, as under systemd.


class Launchd:
    def __init__(self, name: str) -> None:
        self._name, self._domain = name, f"gui/{os.getuid()}"
        self._log = Path.home() / "Library/Logs" / f"{name}.log"
        self.file = Path.home() / "Library/LaunchAgents" / f"{name}.plist"

    def install(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        definition = {
            "Label": self._name,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            # launchd never gives up, so after any other failure it would restart a deleted agentvm for ever.
            "KeepAlive": {"Crashed": True},
            "ExitTimeOut": _EXIT_TIMEOUT,
            "AbandonProcessGroup": True,  # SSH connections that the watcher has opened may be in use by others.
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        self._stop()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        files.write(self.file, plistlib.dumps(definition), 0o644)
        if (result := _launchctl("bootstrap", self._domain, str(self.file))).returncode:
            self.file.unlink()
            raise UnreachableError(
                f"`launchctl bootstrap` failed: {tail(result.stderr)}",
                f"run this while you are logged in at the Mac's screen, {FALLBACK}",
            )

    def uninstall(self) -> None:
        self._stop()
        self.file.unlink()
        self._log.unlink(missing_ok=True)

    def advice(self) -> list[str]:
        return [
            f"To see its output: tail -f {shlex.quote(str(self._log))}",
            "It runs while you are logged in and the Mac is awake.",
        ]

    def _stop(self) -> None:
        service = f"{self._domain}/{self._name}"
        _launchctl("bootout", service)  # This fails if the service is not loaded, and may return before it has ended.
        eventually(lambda: _launchctl("print", service).returncode != 0, timeout=_EXIT_TIMEOUT + 5, interval=0.5)


def _launchctl(*arguments: str) -> process.Result:
    return process.run(["launchctl", *arguments], check=False, timeout=180)

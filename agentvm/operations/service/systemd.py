"""A user service under systemd."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentvm import files, process, progress
from agentvm.errors import UnreachableError
from agentvm.operations.service.manager import FALLBACK
from agentvm.text import tail

_UNIT = """\
[Unit]
Description=Collect the runs of an agentvm stack
StartLimitIntervalSec=600
StartLimitBurst=5

[Service]
ExecStart={command}
{environment}
SyslogIdentifier=agentvm
Restart=on-failure
RestartSec=30
# Guests and SSH connections that the watcher has started must outlive it.
KillMode=process

[Install]
WantedBy=default.target
"""
# systemd refuses a program whose path has a quote or a backslash, but takes any argument.
_LAUNCHER = ("/bin/sh", "-c", 'exec "$@"', "sh")


class Systemd:
    def __init__(self, name: str) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = config / "systemd/user" / f"{name}.service"

    def install(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        _systemctl("show-environment")  # This fails if there is no systemd to talk to, before anything is changed.
        # In a command, systemd expands variables as well as specifiers.
        words = " ".join(_quote(word.replace("$", "$$")) for word in (*_LAUNCHER, *command))
        environment = "\n".join(f"Environment={_quote(f'{name}={value}')}" for name, value in variables.items())
        files.write(self.file, _UNIT.format(command=words, environment=environment), 0o644)
        try:
            _systemctl("daemon-reload")
            _systemctl("enable", self.file.name)
            _systemctl("restart", self.file.name)
        except UnreachableError:
            self._delete()
            raise

    def uninstall(self) -> None:
        try:
            _systemctl("disable", "--now", self.file.name)
            self._delete()
            _systemctl("daemon-reload")
        except UnreachableError as error:
            self._delete()
            progress.say(f"warning: the service is deleted, but may run until you log out: {error.cause}")

    def advice(self) -> list[str]:
        return [
            f"To see its output: journalctl --user --unit {self.file.name}",
            "It runs while you are logged in. To keep it running after you log out: loginctl enable-linger",
        ]

    def _delete(self) -> None:
        (self.file.parent / "default.target.wants" / self.file.name).unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)


def _quote(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _systemctl(*arguments: str) -> None:
    fix = f"run this in a login session of a computer that has systemd, {FALLBACK}"
    try:
        result = process.run(["systemctl", "--user", *arguments], check=False, timeout=180)
    except UnreachableError as error:
        raise UnreachableError(error.cause, fix) from None
    if result.returncode:
        raise UnreachableError(f"`systemctl --user {arguments[0]}` failed: {tail(result.stderr)}", fix)

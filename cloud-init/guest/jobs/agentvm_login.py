"""Starts a job's steps, and dev's own commands with secrets, with the variables that a login would have.

A program that gets secrets starts without any script that dev can edit: its environment comes only from root's files.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import agentvm_agents
from agentvm_account import Account, memory_file
from agentvm_masking import Mask, guest_secrets

CARRIED = "AGENTVM_ENV_"

_ENVIRONMENT = ("etc/environment", "etc/ssh/sshd_config.d/10-agentvm.conf")
_AS_NOBODY, _NO_HOME = {"user": 65534, "group": 65534, "extra_groups": []}, "/nonexistent"
_AFTER_PROFILE = '[ ! -e "$0" ] || . "$0" >&2; exec "$@"'


class Login:
    def __init__(self, root: Path, account: Account) -> None:
        self._root, self._account, self._user = root, account, account.user
        self._with_env = str(root / "usr/local/libexec/agentvm-with-env")

    def start(
        self, step: Mapping[str, Any], directory: str, *, has_secrets: bool = False, **streams: Any
    ) -> subprocess.Popen[bytes]:
        """Start a step in a login shell, as SSH would, unless there are secrets. Its variables override a profile's."""
        command, variables = step["command"], step["variables"]
        with memory_file(step["input"].encode()) as source:
            options = {"stdin": source, "start_new_session": True, **streams}
            if has_secrets or secrets_of(step):
                return self.start_with_secrets(command, directory, variables, **options)
            carried = {CARRIED + name: value for name, value in variables.items()}
            shell = ["bash", "-lc", 'exec "$@"', "bash", "env", "--chdir", directory, self._with_env]
            environment = self._base_environment(self._user.pw_dir) | carried
            return self._account.popen([*shell, *command], env=environment, **options)

    def start_plainly(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Start the command with the guest's own variables, and read no profile."""
        return self._account.popen(command, env=self._base_environment(self._user.pw_dir))

    def start_with_secrets(
        self, command: Sequence[str], directory: str, variables: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start the command without reading dev's profile, and prefer a program from root's directories to dev's."""
        home, environment = self._user.pw_dir, self._from_system_profile(variables)
        places = [place for place in environment["PATH"].split(":") if place.startswith("/")]
        system = [place for place in places if not Path(place).is_relative_to(home)]
        environment["PATH"] = ":".join(dict.fromkeys([*system, *places, f"{home}/.local/bin", f"{home}/bin"]))
        # Without SHLVL, bash may assume that sshd started it, and read dev's ~/.bashrc.
        environment["SHLVL"] = "1"
        if not (self._account.home / directory).is_dir():
            raise NotADirectoryError(f"{Path(home, directory)} is not there")
        return self._account.popen(
            command,
            directory,
            executable=None if "/" in command[0] else shutil.which(command[0], path=":".join(system)),
            env=environment | guest_secrets(self._root) | {"PWD": str(Path(home, directory)), **variables},
            **options,
        )

    def mask_records(self, mask: Mask, since: float, temporary: Path) -> None:
        """Mask secrets in the logs and transcripts that an agent and the guard wrote after the time `since`."""
        mask.overwrite((self._root / "var/log/agentvm").glob("tools.jsonl*"), since)
        with self._account.as_effective_user():
            mask.overwrite(agentvm_agents.records(self._account.home, temporary), since)

    def _from_system_profile(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the environment that results from running /etc/profile and agentvm-with-env.

        Both scripts run as `nobody` with no home, so dev cannot affect them. They never see the values in `variables`.
        """
        stand_ins = {CARRIED + name: "set" if value else "" for name, value in variables.items() if name != "PATH"}
        listing = [self._with_env, "/usr/bin/env", "-0"]
        nobody: dict[str, Any] = {} if self._user.pw_uid == os.getuid() else _AS_NOBODY
        listed = subprocess.run(
            ["/bin/bash", "--norc", "-c", _AFTER_PROFILE, self._root / "etc/profile", *listing],
            env=self._base_environment(_NO_HOME) | stand_ins,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            **nobody,
        )
        pairs = (entry.partition("=") for entry in os.fsdecode(listed.stdout).split("\0") if entry)
        found = {name: value.replace(_NO_HOME, self._user.pw_dir) for name, _, value in pairs if name != "_"}
        if listed.returncode or "PATH" not in found:
            raise OSError("/etc/profile ends the shell that reads it")
        return found

    def _base_environment(self, home: str) -> dict[str, str]:
        words = [word for name in _ENVIRONMENT for word in shlex.split((self._root / name).read_text(), comments=True)]
        system = dict(word.split("=", 1) for word in words if "=" in word)
        return {"PATH": os.defpath, **system, "HOME": home, **self._account.runtime_variables}


def secrets_of(step: Mapping[str, Any]) -> list[str]:
    return [step["variables"][name] for name in step["secrets"] if name in step["variables"]]

"""OpenSSH's client, for a connection whose configuration is already written. This module is quick to import."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from agentvm import process
from agentvm.errors import UnreachableError

ENV_PREFIX = "AGENTVM_ENV_"  # ssh forwards the environment variables that have this prefix.
SSH_FAILURE_STATUS = 255


class Client(NamedTuple):
    config: Path
    alias: str
    socket: Path  # The control socket of the shared connection.

    def command(self, command: Sequence[str], options: Sequence[str] = ("-T",)) -> process.Command:
        return ["ssh", "-F", self.config, *options, "--", self.alias, shlex.join(command)]

    def attach(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, forwards: Sequence[str] = ()
    ) -> int | None:
        """Run a command on the user's terminal. Return its exit status, or None if the connection was lost."""
        prefixed = {ENV_PREFIX + name: value for name, value in (variables or {}).items()}
        options = ["-t" if is_on_terminal() else "-T"]
        if forwards:  # Use a separate connection, since forwards on the shared one would outlive the command.
            options += ["-S", "none", "-o", "ExitOnForwardFailure=yes", *(f"-L{forward}" for forward in forwards)]
        status = process.attach(self.command(command, options), env=prefixed)
        return None if status == SSH_FAILURE_STATUS and not self.control("check") else status

    def control(self, operation: str) -> bool:
        """Send a control command to the shared connection, and return whether it succeeded."""
        command: process.Command = ["ssh", "-F", "none", "-S", self.socket, "-O", operation, "--", self.alias]
        return self.socket.exists() and not process.run(command, check=False, timeout=30).returncode

    def lost_error(self) -> UnreachableError:
        return UnreachableError(f"the connection to {self.alias} was lost", "see `agentvm status`")


def is_on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()

"""Runs examples in a real bash, whose `agentvm` command is executed inside the test's process (see terminal.sh)."""

import contextlib
import io
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from agentvm.cli import main


class Terminal:
    def __init__(self, directory):
        self._directory = directory
        self.after = {}  # Maps a subcommand to a function to call after it, such as one that plays the agent's part.
        directory.mkdir()

    def type(self, *examples, cwd, keys="", without=None):
        """Run the examples, assert that every line succeeds, and return the output.

        `keys` is the standard input. The one line that starts with `without` is skipped.
        """
        lines = "".join(getattr(example, "text", example) for example in examples).splitlines(keepends=True)
        typed = [line for line in lines if not (without and line.startswith(without))]
        assert len(lines) - len(typed) == bool(without)
        script = Path(__file__).with_suffix(".sh").read_text() + "".join(typed)
        (screen := self._directory / "screen").write_text("")
        test_socket, shell_socket = socket.socketpair()
        variables = os.environ | {"TERMINAL": str(self._directory), "TERMINAL_SOCKET": str(shell_socket.fileno())}
        with screen.open("a", buffering=1) as shown:
            options = {"stdin": subprocess.PIPE, "stdout": shown, "stderr": shown, "pass_fds": [shell_socket.fileno()]}
            with subprocess.Popen(["bash", "-c", script], cwd=cwd, env=variables, **options) as shell, test_socket:
                shell_socket.close()
                with shell.stdin:
                    shell.stdin.write(keys.encode())
                while test_socket.recv(1):
                    test_socket.sendall(b"%d\n" % self._run_agentvm(shown))
        assert shell.returncode == 0, screen.read_text()
        return screen.read_text()

    def _run_agentvm(self, errors):
        cwd, *arguments = self._read_fields("call")
        variables = dict(entry.split("=", 1) for entry in self._read_fields("variables"))
        keyboard, output = io.StringIO(), (self._directory / "output").open("w", buffering=1)
        # Only `agentvm ssh` gets a terminal, so any other command that would prompt fails instead of hanging.
        keyboard.isatty = output.isatty = lambda: arguments[0] == "ssh"
        with (
            output,
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch.multiple(sys, argv=["agentvm", *arguments], stdin=keyboard, stdout=output, stderr=errors),
            pytest.raises(SystemExit) as end,
        ):
            main()
        self.after.get(arguments[0], lambda: None)()
        return end.value.code

    def _read_fields(self, name):
        return os.fsdecode((self._directory / name).read_bytes()).split("\0")[:-1]

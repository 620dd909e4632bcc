"""A real bash, in which `agentvm` is the command in this process. See terminal.sh."""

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
        self.after = {}  # What happens while the user waits, by the word that names a command.
        directory.mkdir()

    def type(self, *examples, cwd, keys="", without=None):
        """Returns what was shown. Every line has to succeed; `without` is the start of one to leave out."""
        lines = "".join(getattr(example, "text", example) for example in examples).splitlines(keepends=True)
        typed = [line for line in lines if not (without and line.startswith(without))]
        assert len(lines) - len(typed) == bool(without)
        script = Path(__file__).with_suffix(".sh").read_text() + "".join(typed)
        (screen := self._directory / "screen").write_text("")
        ours, theirs = socket.socketpair()
        variables = os.environ | {"TERMINAL": str(self._directory), "TERMINAL_LINE": str(theirs.fileno())}
        with screen.open("a", buffering=1) as shown:
            options = {"stdin": subprocess.PIPE, "stdout": shown, "stderr": shown, "pass_fds": [theirs.fileno()]}
            with subprocess.Popen(["bash", "-c", script], cwd=cwd, env=variables, **options) as shell, ours:
                theirs.close()
                with shell.stdin:
                    shell.stdin.write(keys.encode())
                while ours.recv(1):
                    ours.sendall(b"%d\n" % self._answer(shown))
        assert shell.returncode == 0, screen.read_text()
        return screen.read_text()

    def _answer(self, errors):
        cwd, *arguments = self._fields("call")
        variables = dict(entry.split("=", 1) for entry in self._fields("variables"))
        keyboard, output = io.StringIO(), io.StringIO()
        # Only tmux gets a terminal, so a command that would stop to ask fails.
        keyboard.isatty = output.isatty = lambda: arguments[0] == "ssh"
        with (
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch.multiple(sys, argv=["agentvm", *arguments], stdin=keyboard, stdout=output, stderr=errors),
            pytest.raises(SystemExit) as end,
        ):
            main()
        (self._directory / "output").write_text(output.getvalue())
        self.after.get(arguments[0], lambda: None)()
        return end.value.code

    def _fields(self, name):
        return os.fsdecode((self._directory / name).read_bytes()).split("\0")[:-1]

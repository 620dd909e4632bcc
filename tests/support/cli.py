"""The command, run in the test's own process so that a test can replace what would leave this computer."""

import io
import os
import sys
from types import SimpleNamespace

import pytest

from agentvm.cli import main
from agentvm.project.layout import STACK_VARIABLE


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["agentvm", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.MonkeyPatch.context() as patch:
            # `--stack` before the command sets this variable, which has to end with the command.
            patch.setenv(STACK_VARIABLE, os.environ.get(STACK_VARIABLE, ""))
            with pytest.raises(SystemExit) as end:
                main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=end.value.code, out=out, err=err)

    return run

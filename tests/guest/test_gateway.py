"""An empty log and one that cannot be read are told apart. `journalctl --grep` exits 1 for both."""

from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest.gateway import Gateway


def names_in_log(status, out=b"", err=b""):
    ssh = SimpleNamespace(open=lambda: None, run=lambda command: CompletedProcess(command, status, out, err))
    return [entry.name for entry in Gateway(ssh).log(None, denied=False, count=10)]


def test_entries_come_oldest_first():
    newest_first = b"1798200001 agent https b.example allowed\nnoise\n1798200000 agent http a.example not-listed\n"
    assert names_in_log(0, newest_first) == ["a.example", "b.example"]
    assert names_in_log(1) == []


@pytest.mark.parametrize(("status", "err"), [(1, b"Failed to open journal"), (255, b"")])
def test_a_failure_is_not_an_empty_log(status, err):
    with pytest.raises(UnreachableError, match="log cannot be read"):
        names_in_log(status, err=err)

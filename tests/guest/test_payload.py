import io
import tarfile
from types import SimpleNamespace

import pytest

from agentvm.errors import FailedError
from agentvm.guest import payload


class RecordedSsh:
    alias = "agent"

    def __init__(self, *statuses):
        self.statuses = list(statuses)
        self.calls = []

    def run(self, command, stdin=b"", **_):
        self.calls.append((command, stdin))
        return SimpleNamespace(returncode=self.statuses.pop(0))


def test_settings_travel_as_files_in_a_private_directory(tmp_path):
    ssh = RecordedSsh(0, 0)
    payload.deliver(ssh, {"go.sh": b"#!/bin/sh\n", "setting": b"$(id)\n"}, "go.sh", tmp_path / "log", timeout=1)
    (unpack, sent), (run, _) = ssh.calls
    assert run == ["sudo", "bash", "/run/agentvm/go.sh"]
    assert "$(id)" not in " ".join(unpack)
    with tarfile.open(fileobj=io.BytesIO(sent)) as archive:
        modes = {entry.name: entry.mode for entry in archive}
        assert modes == {"run/agentvm": 0o700, "run/agentvm/go.sh": 0o755, "run/agentvm/setting": 0o644}
        assert archive.extractfile("run/agentvm/setting").read() == b"$(id)\n"


@pytest.mark.parametrize("statuses", [(1,), (0, 1)])
def test_a_failure_stops_there_and_shows_the_log_made_safe(tmp_path, statuses):
    log = tmp_path / "log"
    log.write_bytes(b"\x1bno space left\n")
    with pytest.raises(FailedError, match=r"go\.sh failed in agent\. Its log ends:\nno space left"):
        payload.deliver(RecordedSsh(*statuses), {}, "go.sh", log, timeout=1)


def test_the_digest_follows_names_and_contents_but_not_order():
    assert payload.digest({"a": b"1", "b": b"2"}) == payload.digest({"b": b"2", "a": b"1"})
    assert len({payload.digest(files) for files in ({"a": b"b1"}, {"ab": b"1"}, {"a": b"b2"})}) == 3


def test_shipped_files_leave_templates_out():
    shipped = payload.shipped("guest")
    assert shipped["configure.sh"].startswith(b"#!")
    assert not [name for name in shipped if name.endswith(".j2")]

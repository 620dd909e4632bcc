import json
import socket

from agentvm.guard import collector


def test_the_collector_keeps_only_objects_and_sets_their_time(tmp_path):
    junk = (b"", b"\x1b[2J\n", b"[1]\n", b"[" * 70_000, b'{"a": NaN}\n', b'{"a": "%b"}\n' % (b"x" * 70_000))
    for sent in (*junk, b'{"time": "long ago", "tool": "\xc2\x9b"}\n{"second": 1}\n'):
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(sent)
        collector.handle_connection(theirs, tmp_path / "log")
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert json.loads(line)["time"].startswith("20")
    assert (tmp_path / "log").read_bytes().isascii()


def test_the_collector_does_not_wait_for_a_line_that_never_ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b'{"tool": ')
        assert collector.receive_record(theirs, timeout=0.01) == {}

from types import SimpleNamespace

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest.code import unfetched
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import Ssh
from agentvm.workstation import lifecycle
from tests.cli.in_process import cli  # noqa: F401


@pytest.fixture
def down(cli, monkeypatch):  # noqa: F811
    """Runs `down` on a state that has one guest, and returns what it said and whether it destroyed."""
    cli("init", ".")

    def run(*options, name="agent", identity=None, work=(), stopped=False):
        def connect(_):
            if stopped:
                raise UnreachableError("agent is stopped", "start it")

        inputs = {"identity": identity or Deployment.open().machine("agent").identity}
        state, done = [{"urn": f"urn::project::x:AgentVm$x:LocalVm::{name}", "inputs": inputs}], []
        engine = SimpleNamespace(show=lambda *words: done.append(words[0]))
        monkeypatch.setattr(lifecycle, "recovered", lambda _: (engine, state))
        monkeypatch.setattr(Ssh, "open", connect)
        monkeypatch.setattr(unfetched, "unfetched", lambda *_: list(work))
        return cli("down", *options).err, done == ["destroy"]

    return run


def test_guest_with_nothing_unfetched_goes_unasked(down):
    said, destroyed = down()
    assert "no unfetched work" in said
    assert destroyed


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"work": ["~/work/app: 1 commit on main"]}, "agent: ~/work/app: 1 commit on main"),
        ({"stopped": True}, "cannot be asked: agent is stopped"),
        ({"name": "old", "identity": "old 192.0.2.9"}, "no longer in the stack file"),
        ({"identity": "agent 192.0.2.9"}, "address or id has changed"),
    ],
)
def test_guest_that_may_hold_work_is_named_and_needs_force(down, case, words):
    for options in ([], ["--force"]):
        said, destroyed = down(*options, **case)
        assert words in said
        assert destroyed == bool(options)

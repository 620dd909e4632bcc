"""The `rollbacks` fixture, with which a guest that has no VM can be rolled back."""

import shutil

import pytest

from agentvm.guest import after_rollback


@pytest.fixture
def rollbacks(desk, monkeypatch):
    """Give the guest a `base`, and return the list of the snapshots that it has been rolled back to."""
    guest, done = desk.agent, []

    def roll_back(deployment, machine, name, **_):
        after_rollback.begin(deployment, machine)
        for directory in (guest.root / "var", guest.home / ".claude", *guest.home.glob("work/*")):
            shutil.rmtree(directory, ignore_errors=True)
        done.append(name)
        after_rollback.reverted(deployment, machine, name)
        after_rollback.forget(deployment, machine)

    desk.lab.deployment().host.vm(desk.lab.machine()).snapshots.take("base")
    monkeypatch.setattr("agentvm.operations.snapshots._restore_snapshot", roll_back)
    return done

"""Correcting clocks that stopped while the workstation slept. The machines are fakes that have only a clock."""

import json
import subprocess
import time

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest import clock
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.local.vm import LocalVm
from agentvm.operations import ssh
from tests.support import stacks

HOUR = 3600


class FakeMachine:
    """Replaces `Ssh`. `deadlines` holds the time on this machine's clock at which each guest's opening ends."""

    def __init__(self, alias):
        self.alias, self.lag, self.answers, self.can_set_clock = alias, 0, True, True
        self.deadlines, self.commands = {}, []

    @property
    def now(self):
        return time.time() - self.lag

    def open(self):
        if not self.answers:
            raise UnreachableError(f"{self.alias} does not answer", "wait")

    def attach(self, command, **_):
        self.commands.append(command[0])
        return 0

    def run(self, command, **_):
        output = ""
        match command:
            case ["date", "+%s"]:
                output = str(int(self.now))
            case ["sudo", "date", setting]:
                if not self.can_set_clock:
                    return subprocess.CompletedProcess(command, 1, b"", b"sudo is broken")
                self.lag = time.time() - int(setting.removeprefix("--set=@"))
                self.commands.append("set")
            case [*_, "report"]:
                left = {guest: int(end - self.now) for guest, end in self.deadlines.items() if end > self.now}
                output = json.dumps({"files": {}, "lists": {}, "filtering": True, "resolving": True, "loosened": left})
            case [*_, "open", guest, seconds]:
                self.deadlines[guest] = self.now + int(seconds)
                self.commands.append("open")
            case _:
                self.commands.append(command[-1])
        return subprocess.CompletedProcess(command, 0, output.encode(), b"")


@pytest.fixture
def machines(tmp_path, monkeypatch):
    stacks.project(tmp_path, lab=stacks.text({"host": {"uplink": False}, "guests": {"agent": {}, "other": {}}}))
    found = {name: FakeMachine(name) for name in ("gateway", "agent", "other")}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Deployment, "ssh", lambda _, machine, user: found[machine.name])
    monkeypatch.setattr(LocalVm, "power", lambda _: Power.RUNNING)
    return found


def set_lag(machines, seconds):
    for machine in machines.values():
        machine.lag = seconds


def log_in():
    deployment = Deployment.open()
    return ssh.log_in_by_ssh(deployment, deployment.machine("agent"), [])


def wrong_clocks(machines):
    return [name for name, machine in machines.items() if abs(machine.lag) > 1]


def test_clocks_that_are_right_are_left_alone(machines):
    log_in()
    assert [machine.commands for machine in machines.values()] == [[], ["tmux"], []]


@pytest.mark.parametrize("lag", [8 * HOUR, -HOUR])
def test_ssh_sets_the_gateways_clock_and_every_guests_with_it(machines, lag):
    set_lag(machines, lag)
    log_in()
    assert wrong_clocks(machines) == []
    assert machines["agent"].commands == ["set", "tmux"]


def test_ssh_lets_the_user_in_though_clocks_cannot_be_set(machines, capfd):
    set_lag(machines, HOUR)
    machines["agent"].can_set_clock = machines["other"].answers = False
    assert log_in() == 0
    said = capfd.readouterr().err
    assert "other's clock may be wrong: other does not answer" in said
    assert "agent's clock is wrong, and cannot be set: sudo is broken" in said


def test_egress_counts_from_the_right_time(machines, cli):
    set_lag(machines, 8 * HOUR)
    assert cli("egress", "agent", "internet", "--for", "1h").status == 0
    assert wrong_clocks(machines) == []
    assert machines["gateway"].deadlines["agent"] == pytest.approx(time.time() + HOUR, abs=60)


def test_a_loosening_that_ended_during_the_sleep_is_cut_and_another_gets_a_new_timer(machines):
    gateway, now = machines["gateway"], time.time()
    gateway.lag, gateway.deadlines = 8 * HOUR, {"agent": now - 7 * HOUR, "other": now + HOUR}
    clock.correct(Deployment.open())
    assert gateway.commands == ["set", "expire", "open"]
    assert gateway.deadlines == pytest.approx({"agent": now - 7 * HOUR, "other": now + HOUR}, abs=60)


def test_a_clock_that_goes_back_neither_prolongs_a_loosening_nor_revives_one(machines):
    gateway, now = machines["gateway"], time.time()
    gateway.lag, gateway.deadlines = -8 * HOUR, {"agent": now + 9 * HOUR, "other": now + 7 * HOUR}
    clock.correct(Deployment.open())
    assert gateway.deadlines["agent"] == pytest.approx(now + HOUR, abs=60)
    assert gateway.deadlines["other"] <= gateway.now

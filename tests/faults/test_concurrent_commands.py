"""Two commands at once on one stack: the second is refused or waits, and the first is not disturbed."""

import pytest

from agentvm.waiting import eventually
from tests.faults.workstation import PATIENCE, UP
from tests.support.faults import swept

pytestmark = pytest.mark.faults

PULUMI_UP = ("up", "--yes", "--skip-preview", "--non-interactive", "--stack", "lab")
ROLLBACK = ("rollback", "base", "--force")
REVERTING = "start qemu-img snapshot -a"


def test_others_are_refused_during_a_rollback_and_a_run_waits(running):
    first = running.held(REVERTING, *ROLLBACK)
    running.start(*UP).fails("another agentvm command is changing lab")
    running.start(*PULUMI_UP, program="pulumi").fails("an agentvm command is changing lab")
    waiting = running.start(*running.job("patient"))
    assert eventually(lambda: "Waiting, as another" in waiting.output, timeout=PATIENCE)
    assert "agent" not in running.qemus()
    first.release().succeeds()
    waiting.succeeds()
    assert "patient" in running.fetched()


@swept
def test_commands_are_refused_during_plain_pulumi_up_and_a_run_waits(running):
    running.kill_machine("agent")
    first = running.held("start .*qemu-system", *PULUMI_UP, program="pulumi")
    for words in (UP, ROLLBACK, ("rebuild", "--force"), ("start",), ("stop",), ("snapshot",), ("down", "--force")):
        running.start(*words).fails("has locked this stack")
    waiting = running.start(*running.job("after-pulumi"))
    assert eventually(lambda: "Waiting, as" in waiting.output or waiting.process.poll() is not None, timeout=PATIENCE)
    first.release().succeeds()
    assert "Waiting, as" in waiting.succeeds().output


@swept
def test_an_engine_that_outlives_its_command_is_left_to_finish(running):
    running.kill_machine("agent")
    first = running.held("start .*qemu-system", *UP)
    first.process.kill()
    running.start(*ROLLBACK).fails("has locked this stack", "let it finish")
    first.release()
    assert eventually(
        lambda: not list(running.project.glob(".agentvm/state/.pulumi/locks/**/*.json")), timeout=PATIENCE
    )
    running.run(*ROLLBACK)

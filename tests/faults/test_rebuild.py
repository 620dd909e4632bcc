"""`rebuild` skips Pulumi's preview and its second search for work, but only where that is safe."""

import pytest

from agentvm.operations import settled
from agentvm.project import edit
from tests.faults.workstation import UP

pytestmark = pytest.mark.faults


def count(command, words):
    return sum(words in point for point in command.points if point.startswith("start"))


def test_after_an_up_it_runs_pulumi_once_and_searches_once(running):
    running.run(*UP)
    (old := running.vm() / "old").touch()
    rebuilt = running.run("rebuild")
    assert not old.exists()
    assert count(rebuilt, "--non-interactive preview") == 0
    assert count(rebuilt, "pulumi up") == 1
    assert rebuilt.output.count("Looking for unfetched work") == 1


def test_a_refusal_leaves_the_guest_running(running):
    before = running.qemus()
    (precious := running.guest.home / "work/precious").touch()
    running.start("rebuild").fails("work would be lost", "precious")
    precious.unlink()
    assert running.qemus() == before


def test_any_change_to_what_the_program_reads_brings_the_preview_back(running):
    running.run(*UP)
    resources = running.deployment.engine().resources()
    assert settled.holds(running.deployment, resources)
    assert not settled.holds(running.deployment, resources[:-1])

    program, pins = running.project / "__main__.py", running.project / "pins.json"
    changes = {
        running.files.file: lambda: edit.set_key(running.files, ("guests", "agent", "ports"), [3000]),
        program: lambda: program.write_text(program.read_text() + "import mine\n"),
        pins: lambda: pins.write_text(pins.read_text().replace("0" * 64, "1" * 64)),
    }
    for path, change in changes.items():
        before = path.read_bytes()
        change()
        holds = settled.holds(running.deployment, resources)
        path.write_bytes(before)
        assert not holds, path

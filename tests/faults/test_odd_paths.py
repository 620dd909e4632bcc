"""A stack whose project and state directories have paths that a URL, QEMU or a shell could misread."""

import shutil
import subprocess
import sys

import pytest

from agentvm.engine.binary import find_pulumi
from tests.faults.workstation import UP, Workstation
from tests.support.rebind import advised

pytestmark = [pytest.mark.faults, pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")]

AWKWARD = "C# at 100%41, or 'café' \"2\"?"


@pytest.fixture(scope="module")
def _awkward_workstation(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        workstation = Workstation(tmp_path_factory.mktemp("found") / AWKWARD, patch)
        try:
            settings, project = workstation.files.file.read_text(), workstation.project
            for path in (workstation.files.file, project / "Pulumi.yaml", project / "__main__.py"):
                path.unlink()
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
            workstation.run("init", "--stack", "lab")
            workstation.files.file.write_text(settings)
            yield workstation
        finally:
            workstation.close()


@pytest.fixture
def running(_awkward_workstation):
    if not _awkward_workstation.qemus():
        _awkward_workstation.run(*UP)
    return _awkward_workstation


def test_up_and_ssh_work_beside_a_venv_of_the_users_own(running):
    running.assert_sound()
    running.run("exec", "--", "true")
    (config := running.root / "ssh-config").write_text(running.run("ssh-config").out)
    command = ["ssh", "-vF", config, "-o", "ProxyCommand=false", "agent.lab.project"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "identity/login" in result.stderr
    assert "identity/login type -1" not in result.stderr, "ssh did not find the key"
    assert not (running.project / ".venv").is_symlink()


def test_a_lost_state_and_a_renamed_project_stop_no_machine(running):
    machines = running.qemus()
    shutil.rmtree(running.files.project.private("state"))
    refused = running.start("down", "--force").fails("does not know agent, gateway")
    running.start("up", "--yes", "--skip-preview", program="pulumi").fails("another Pulumi state holds agent, gateway")
    running.run(*advised(refused.output))

    project_file = running.project / "Pulumi.yaml"
    project_file.write_text(project_file.read_text().replace('name: "project"', "name: homelab"))
    running.run(*advised(running.start(*UP).fails("now names it 'homelab'").output))

    running.run(*UP)
    assert running.qemus() == machines


def test_down_leaves_nothing_running(running):
    running.run("down", "--force")
    assert running.daemons() == []

"""One stack's life, with a project and a state directory whose paths a URL, QEMU or a shell could misread."""

import shutil
import subprocess
import sys

import pytest

from agentvm.engine.binary import find_pulumi
from tests.engine.conftest import advised
from tests.faults.workstation import UP, Workstation

pytestmark = [pytest.mark.faults, pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")]

AWKWARD = "C# at 100%41, or 'café' \"2\"?"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        desk = Workstation(tmp_path_factory.mktemp("found") / AWKWARD, patch)
        try:
            settings = desk.files.file.read_text()
            for path in (desk.files.file, desk.project / "Pulumi.yaml", desk.project / "__main__.py"):
                path.unlink()
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", desk.project / ".venv"], check=True)
            desk.run("init", "--stack", "lab")
            desk.files.file.write_text(settings)
            desk.run(*UP)
            yield desk
        finally:
            desk.close()


def test_up_and_ssh_work_beside_a_venv_of_the_users_own(desk):
    desk.assert_sound()
    desk.run("exec", "--", "true")
    (config := desk.root / "ssh-config").write_text(desk.run("ssh-config").out)
    command = ["ssh", "-vF", config, "-o", "ProxyCommand=false", "agent.lab.project"]
    said = subprocess.run(command, capture_output=True, text=True)
    assert "identity/login" in said.stderr
    assert "identity/login type -1" not in said.stderr, "ssh did not find the key"
    assert not (desk.project / ".venv").is_symlink()


def test_a_state_that_has_gone_and_a_new_name_stop_no_machine(desk):
    machines = desk.qemus()
    shutil.rmtree(desk.files.project.private("state"))
    refused = desk.start("down", "--force").fails("does not know agent, gateway")
    desk.start("up", "--yes", "--skip-preview", program="pulumi").fails("another Pulumi state holds agent, gateway")
    desk.run(*advised(refused.said))

    project_file = desk.project / "Pulumi.yaml"
    project_file.write_text(project_file.read_text().replace('name: "project"', "name: homelab"))
    desk.run(*advised(desk.start(*UP).fails("now names it 'homelab'").said))

    desk.run(*UP)
    assert desk.qemus() == machines


def test_down_leaves_nothing_running(desk):
    desk.run("down", "--force")
    assert desk.daemons() == []

"""previous/ is what `agentvm up` left at commit 4a6fe6b, with .agentvm as private/.

Its disks, seeds, logs and private keys are left out, and its passphrase was made for it.
"""

import json
import shutil
from pathlib import Path

import pytest

from agentvm import files, process
from agentvm.hosts.local import qemu
from agentvm.project.keys import KeyPair
from tests.faults.conftest import new, swept  # noqa: F401
from tests.faults.workstation import UP

pytestmark = pytest.mark.faults

SAMPLE = Path(__file__).with_name("previous")


@pytest.fixture
def upgraded(new):  # noqa: F811
    shutil.copytree(SAMPLE, new.project, dirs_exist_ok=True)
    (new.project / "private").rename(new.project / ".agentvm")
    files.write(new.files.private("identity", "login"), KeyPair.generate().private, 0o600)
    for vm in (new.vm("agent"), new.vm("gateway")):
        process.run(["qemu-img", "create", "-f", "qcow2", vm / "template.qcow2", "1M"])
        process.run(["qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", "template.qcow2", vm / qemu.DISK])
        process.run(["qemu-img", "snapshot", "-c", "base", vm / qemu.DISK])
        (vm / qemu.SEED).write_bytes(bytes(512))
    new.deployment.engine().select()
    return new


def upheavals(workstation):
    """The steps of a preview that would do more than update a part of a machine."""
    report = workstation.start("preview", "--json", "--stack", "lab", program="pulumi").succeeds().out
    steps = [(step["op"], *step["urn"].split("::")[-2:]) for step in json.loads(report)["steps"]]
    return {
        (operation, kind.rpartition(":")[2], name)
        for operation, kind, name in steps
        if operation not in ("same", "refresh", "update") and "GuestTemplate" not in kind
    }


def test_a_preview_replaces_and_deletes_no_guest(upgraded):
    assert upheavals(upgraded) == set()


@swept
def test_one_that_moves_a_guest_does(upgraded):
    upgraded.files.file.write_text(upgraded.files.file.read_text().replace("cores: 1", "slot: 2"))
    assert ("replace", "LocalVm", "agent") in upheavals(upgraded)


@swept
def test_up_keeps_the_guests_disk(upgraded):
    stack_file = upgraded.files.file
    stack_file.write_text(stack_file.read_text().replace("config:\n", "config:\n  agentvm:version: 1\n"))
    (upgraded.vm() / "ours").touch()
    upgraded.run(*UP)
    upgraded.assert_sound()
    assert (upgraded.vm() / "ours").exists()

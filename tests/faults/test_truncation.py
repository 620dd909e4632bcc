"""Files that are cut short: each small one, and a cached image. Templates and guests are hard links to that."""

import os
from functools import partial

import pytest

from agentvm.hosts.local import qemu
from agentvm.work.code.ledger import Ledger
from tests.faults.workstation import UP
from tests.formats.mock_preview import provider_of
from tests.support import damage
from tests.support.faults import SWEEP, swept

pytestmark = pytest.mark.faults


def cut(directory, pattern):
    (path,) = directory.glob(f"{pattern}/{qemu.DISK}")
    whole = path.stat().st_size
    os.truncate(path, whole // 2)
    return path, whole


def unlinked(path):
    """As where the cache and the project are on different file systems."""
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content)


def test_each_file_of_a_used_project_is_done_without_or_is_named_with_a_remedy(desk, cli, monkeypatch):
    monkeypatch.chdir(desk.project)
    monkeypatch.setenv("PATH", str(desk.root / "bin"), prepend=os.pathsep)
    resources = desk.deployment.engine().state()["deployment"]["resources"]
    steps = [each for each in resources if "__provider" in each.get("inputs", {})]

    def refresh():
        return [provider_of(each["outputs"]).read(each["id"], each["outputs"]).outs for each in steps]

    def before_a_start():
        deployment = desk.deployment
        return [deployment.host.vm(machine).needs_restart() for machine in deployment.machines()]

    typed = ["runs --json", "runs show last --json", "ssh-config", "snapshots", "status --json", "env --json"]
    commands = {words: partial(cli, *words.split()) for words in typed}
    commands |= {each.__name__: damage.as_command(each) for each in (before_a_start, refresh)}
    commands["pull"] = damage.as_command(lambda: Ledger.of(desk.files, "agent").names())

    found = damage.misreadings(
        [desk.root / "state", desk.cache],
        commands,
        every_reader=bool(SWEEP),
        also_read=lambda name, path: name == "env --json" and path.name.startswith(("meta.yaml", "lab.json.attrs")),
    )

    assert found.wrong == []
    assert {"agent", "origin.json", "10.214.0.4.json", "qemu.pid", "record.json", "lab.json.attrs"} <= found.tried


@swept
def test_the_remedies_restart_no_machine(desk):
    machines, earlier = desk.qemus(), set((desk.root / "sightings").iterdir())
    for name in ("slots/agent", "vms/agent/origin.json", "firewall/10.214.0.4.json", "binding.json"):
        (path := desk.files.private(name)).write_text("")
        desk.start("env" if name == "binding.json" else "status").fails(f"{path} is damaged", "delete it")
        path.unlink()
        if not name.startswith("vms"):
            desk.run(*UP)
    assert desk.qemus() == machines
    # Until `up` has written a guest's rules again, the table drops all of its packets, and so is not as declared.
    for sighting in set((desk.root / "sightings").iterdir()) - earlier:
        sighting.unlink()


@swept
def test_a_guest_on_a_truncated_image_keeps_its_disk_until_it_is_rebuilt(desk):
    disk = (desk.vm() / qemu.DISK).stat().st_ino
    damaged = [cut(desk.cache, f"agentvm/{kind}/*") for kind in ("bases", "images")]
    assert "`agentvm rebuild agent`" in desk.run(*UP).said
    assert [path.stat().st_size for path, _ in damaged] == [whole for _, whole in damaged]
    desk.kill_machine("agent")
    for words in (("start",), ("rollback", "--force")):
        desk.start(*words).fails("template.qcow2 is damaged", "`agentvm rebuild agent`")
    assert (desk.vm() / qemu.DISK).stat().st_ino == disk
    desk.run("rebuild", "--force")


@swept
def test_a_truncated_template_is_made_again_for_a_rebuild(desk):
    unlinked(next(desk.files.private("templates").glob(f"*/{qemu.DISK}")))
    _, whole = cut(desk.files.private("templates"), "*")
    desk.run("rebuild", "--force")
    assert (desk.vm() / "template.qcow2").stat().st_size == whole

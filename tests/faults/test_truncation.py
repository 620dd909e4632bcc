"""Truncated files: each small state file, and a cached image, to which templates and guests have hard links."""

import json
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


def truncate_disk(directory, pattern):
    (path,) = directory.glob(f"{pattern}/{qemu.DISK}")
    whole = path.stat().st_size
    os.truncate(path, whole // 2)
    return path, whole


def break_hard_link(path):
    """Replace the file with a copy, as when the cache and the project are on different file systems."""
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content)


def decrypted(value):
    """Return a value of an exported state as a provider receives it."""
    return json.loads(value["plaintext"]) if "plaintext" in value else value


def test_each_truncated_file_is_harmless_or_is_named_with_a_remedy(running, cli, monkeypatch):
    monkeypatch.chdir(running.project)
    monkeypatch.setenv("PATH", str(running.root / "bin"), prepend=os.pathsep)
    exported = json.dumps(running.deployment.engine().state(show_secrets=True))
    resources = json.loads(exported, object_hook=decrypted)["deployment"]["resources"]
    steps = [each for each in resources if "__provider" in each.get("inputs", {})]

    def refresh():
        return [provider_of(each["outputs"]).read(each["id"], each["outputs"]).outs for each in steps]

    def before_a_start():
        deployment = running.deployment
        return [deployment.host.vm(machine).needs_restart() for machine in deployment.machines()]

    typed = ["runs --json", "runs show last --json", "ssh-config", "snapshots", "status --json", "env --json"]
    commands = {words: partial(cli, *words.split()) for words in typed}
    commands |= {each.__name__: damage.as_command(each) for each in (before_a_start, refresh)}
    commands["pull"] = damage.as_command(lambda: Ledger.for_guest(running.files, "agent").needs_naming("app"))

    found = damage.misreadings(
        [running.root / "state", running.cache],
        commands,
        every_reader=bool(SWEEP),
        also_read=lambda name, path: name == "env --json" and path.name.startswith(("meta.yaml", "lab.json.attrs")),
    )

    assert found.wrong == []
    assert {"agent", "origin.json", "10.214.0.4.json", "qemu.pid", "record.json", "lab.json.attrs"} <= found.tried


@swept
def test_the_remedies_restart_no_machine(running):
    machines, earlier = running.qemus(), set((running.root / "firewall_logs").iterdir())
    for name in ("slots/agent", "firewall/10.214.0.4.json", "binding.json"):
        (path := running.files.private(name)).write_text("")
        running.start("env" if name == "binding.json" else "status").fails(f"{path} is damaged", "delete it")
        path.unlink()
        running.run(*UP)
    assert running.qemus() == machines
    # Until `up` has written a guest's rules again, the table drops all of its packets, and so is not as declared.
    for log_entry in set((running.root / "firewall_logs").iterdir()) - earlier:
        log_entry.unlink()


@swept
def test_a_guest_on_a_truncated_image_keeps_its_disk_until_it_is_rebuilt(running):
    disk = (running.vm() / qemu.DISK).stat().st_ino
    damaged = [truncate_disk(running.cache, f"agentvm/{kind}/*") for kind in ("bases", "images")]
    assert "`agentvm rebuild agent`" in running.run(*UP).output
    assert [path.stat().st_size for path, _ in damaged] == [whole for _, whole in damaged]
    running.kill_machine("agent")
    for words in (("start",), ("rollback", "--force")):
        running.start(*words).fails("template.qcow2 is damaged", "`agentvm rebuild agent`")
    assert (running.vm() / qemu.DISK).stat().st_ino == disk
    running.run("rebuild", "--force")


@swept
def test_a_truncated_template_is_made_again_for_a_rebuild(running):
    break_hard_link(next(running.files.private("templates").glob(f"*/{qemu.DISK}")))
    _, whole = truncate_disk(running.files.private("templates"), "*")
    running.run("rebuild", "--force")
    assert (running.vm() / "template.qcow2").stat().st_size == whole

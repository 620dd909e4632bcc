"""Each of agentvm's files in a Proxmox project is emptied or cut short. tests/faults does so for the local host."""

from functools import partial

from agentvm.guest.deployment import Deployment
from agentvm.project import registry
from tests.formats import samples
from tests.support import damage


def test_a_damaged_file_is_ignored_or_named_with_a_remedy(cli, lab, pve, monkeypatch):
    samples.restore_proxmox("proxmox-isolated", lab, monkeypatch)
    monkeypatch.chdir(lab.root)
    lab.files.token_file.write_text(f"{pve.token}\n")
    commands = {words: partial(cli, *words.split()) for words in ("computer list", "snapshots", "check")}
    commands["down --all"] = damage.as_command(lambda: Deployment.open().host.installation.manual_steps())
    places = [lab.files.project.private(), registry.directory().with_name("tokens"), lab.root / "stacks"]

    found = damage.misreadings(places, commands)

    assert [each for each in found.wrong if "Pulumi.lab.yaml:" not in each] == []
    assert {"owner", "token", "node.json", "datacenter.json", "lab.ca.pem", "lab.computers.json"} <= found.tried

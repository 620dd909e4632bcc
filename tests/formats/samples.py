"""Put back what release 9e26ed3 left after an `up`: a project and, for Proxmox, the node's side of it.

capture.py wrote the samples in previous/. Their passphrases, token and API key were made up for them. They hold no
private key and no disk, so new keys and blank disks stand in for those.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import yaml

from agentvm import files, process
from agentvm.hosts.local import qemu
from agentvm.project import state_directory
from agentvm.project.keys import Identity, KeyPair

SAMPLES = Path(__file__).with_name("previous")
ENDPOINT = "https://pve.example:8006"
STATE = "state/.pulumi/stacks/agentvm/lab.json"


def stored_resources(stack_files):
    return json.loads(stack_files.project.private(STATE).read_text())["checkpoint"]["latest"]["resources"]


def restore_project(name, stack_files, endpoint=ENDPOINT):
    root, sample = stack_files.project.root, SAMPLES / name
    state_directory.remove(root)
    (root / ".agentvm").mkdir(mode=0o700)
    files.write(root / ".agentvm" / ".gitignore", "*\n")
    for path in sample.rglob("*"):
        if path.is_file() and path.name != "node.json":
            relative = str(path.relative_to(sample)).replace("private/", ".agentvm/").replace(".py.txt", ".py")
            files.write(root / relative, path.read_text().replace(ENDPOINT, endpoint))
    _make_keys(stack_files)
    for seed in _outputs_of(stack_files, "Seed"):
        files.write(root / seed["path"], bytes(512))


def restore_disks(stack_files):
    """Create blank disks for the local host's machines."""
    for vm in stack_files.private("vms").iterdir():
        process.run(["qemu-img", "create", "-f", "qcow2", vm / "template.qcow2", "1M"])
        with (vm / "template.qcow2").open("r+b") as template:
            template.truncate(json.loads((vm / "sizes.json").read_text())["sizes"][qemu.DISK])
        process.run(["qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", "template.qcow2", vm / qemu.DISK])
        process.run(["qemu-img", "snapshot", "-c", "base", vm / qemu.DISK])
        (vm / qemu.SEED).write_bytes(bytes(512))


def restore_proxmox(name, project, monkeypatch):
    """Restore a sample into a `ProxmoxProject` and its fake node, with the token that the release created."""
    pve, node = project.pve, json.loads((SAMPLES / name / "node.json").read_text())
    restore_project(name, project.files, pve.endpoint)
    config = yaml.safe_load(project.files.file.read_text())["config"]
    for section in ("host", "network", "template", "guests"):
        setattr(project, section, config[f"agentvm:{section}"])
    tarfile.open(project.root / "gateway.tar", "w").close()  # The stand-in for the gateway reports from it.

    # All samples share one token but each test has a new node, so forget which node the token was used with.
    shutil.rmtree(Path(os.environ["XDG_STATE_HOME"], "agentvm", "tokens"), ignore_errors=True)
    pve.pveum(node["pveum"])
    token_name, _, secret = node["token"].partition("=")
    pve.apitokens[token_name], pve.token = secret, node["token"]
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", pve.token)
    if "agentvm:token" in config:
        monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    _restore_node(pve, node)


def _restore_node(pve, node):
    pve.hosts[pve.node].interfaces = node["interfaces"]
    for storage, volumes in node["volumes"].items():
        for name, volume in volumes.items():
            if "file" in volume:
                pve.plant_file(f"{storage}:{name}", **volume["file"])
            else:
                pve.volumes(storage)[name] = volume
    pve.firewall_config("cluster").update(node["datacenter_firewall"])
    for vmid, firewall in node["guest_firewalls"].items():
        pve.firewall_config("vm", pve.node, vmid).update(firewall)
    for vm in node["vms"]:
        added = pve.add_vm(vm["vmid"], vm["name"], pve.node, config=vm["config"], template=vm["template"])
        added.snapshots = vm["snapshots"]
    pve.firewall_cycle()
    for vm in node["vms"]:
        if vm["status"] == "running":
            pve.client().nodes(pve.node).qemu(vm["vmid"]).status.start.post()
    pve.log.clear()  # The log should hold only the requests of the code under test.


def _outputs_of(stack_files, step):
    return [each["outputs"] for each in stored_resources(stack_files) if each["type"].endswith(f":{step}")]


def _make_keys(stack_files):
    """Generate new private keys, and put their public halves in the roster if the sample has one."""
    files.write(stack_files.private("identity", "login"), KeyPair.generate().private, 0o600)
    if stack_files.roster_file.exists():
        identity, roster = Identity(stack_files), json.loads(stack_files.roster_file.read_text())
        (computer,) = roster["computers"].values()
        computer |= {"login": identity.login_key().public, "signer": identity.signer().public}
        roster["host_keys"] = {name: [identity.host_key(name).public] for name in roster["host_keys"]}
        stack_files.roster_file.write_text(json.dumps(roster))

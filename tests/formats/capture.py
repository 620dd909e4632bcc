"""Write the samples in previous/ with a released agentvm. The Proxmox ones need the real plugin on the PATH.

Run it in a checkout of the release, with that checkout's Python, so that both the product and the fake are its own:

    PYTHONPATH=. .venv/bin/python -P THIS_FILE local-isolated local-lan proxmox-isolated proxmox-lan
"""

import dataclasses
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.hosts.proxmox.access.privileges import token_commands
from tests.faults.workstation import SETTINGS, UP, Workstation
from tests.support import stacks
from tests.support.paths import ROOT
from tests.support.plugin_driver import Driver
from tests.support.pve import serve

SAMPLES = Path(__file__).with_name("previous")

ENDPOINT = "https://pve.example:8006"  # The samples name this endpoint, and tests replace it with their fake node's.
MADE_UP_API_KEY = "sk-ant-api03-made-up-for-this-sample"
MADE_UP_SECRET = "00000000-0000-4000-8000-000000000000"

# Everything else is left out: disks, seeds, logs, sockets, backups of the state, and every private key.
KEPT = [
    "__main__.py",
    "Pulumi.yaml",
    "pins.json",
    "firewall/forges/*",
    "stacks/*.yaml",
    "stacks/*.json",
    ".agentvm/passphrase",
    ".agentvm/version",
    ".agentvm/state/.pulumi/meta.yaml",
    ".agentvm/state/.pulumi/stacks/*/*.json",
    ".agentvm/stacks/*/*.json",
    ".agentvm/stacks/*/firewall/*.json",
    ".agentvm/stacks/*/identity/owner",
    ".agentvm/stacks/*/slots/*",
    ".agentvm/stacks/*/vms/*/*.json",
    ".agentvm/stacks/*/vms/*/booted-as",
]


def capture_local(root, patch, topology, sample):
    workstation = Workstation(root, patch)
    try:
        changes = {"network": {"topology": "lan"}} if topology == "lan" else {}
        workstation.files.file.write_text(stacks.text(SETTINGS, changes))
        workstation.run(*UP)
        copy_project(workstation.project, sample)
    finally:
        workstation.close()


def capture_proxmox(root, patch, topology, sample):
    """Capture a Proxmox stack. `isolated` stores its token and an API key as secrets; `lan` uses the variable."""
    with serve(firewall_period=0.2) as pve:
        pveum = token_commands()
        token_name = pve.pveum(pveum).partition("=")[0]
        pve.apitokens[token_name] = MADE_UP_SECRET
        pve.token = f"{token_name}={MADE_UP_SECRET}"
        project = Driver(root / "project", pve).enter(patch)
        if topology == "isolated":
            project.isolate().guests["agent"] |= {"api_key": True, "holes": ["192.0.2.30:11434"]}
            project.engine.set_secret("agentvm:token", pve.token)
            project.engine.set_secret("agentvm:anthropic_api_key", MADE_UP_API_KEY)
            patch.delenv(TOKEN_VARIABLE)
        project.up()
        copy_project(project.root, sample, pve.endpoint)
        node = {"pveum": pveum, "token": pve.token, **describe_node(pve)}
        (sample / "node.json").write_text(json.dumps(node, indent=1) + "\n")


def describe_node(pve):
    inventory = pve.inventory()
    fields = ("vmid", "name", "status", "template", "config", "pending", "snapshots")
    return {
        "vms": [{field: getattr(vm, field) for field in fields} for vm in pve.vms],
        "volumes": {
            storage: {name: describe_volume(volume) for name, volume in pve.volumes(storage).items()}
            for storage in pve.storages
        },
        "interfaces": inventory["interfaces"][pve.node],
        "datacenter_firewall": inventory["datacenter_firewall"],
        "guest_firewalls": inventory["guest_firewalls"],
    }


def describe_volume(volume):
    if "file" not in volume:
        return volume
    # A seed's bytes hold a private key.
    return volume | {"file": {key: value for key, value in dataclasses.asdict(volume["file"]).items() if key != "data"}}


def copy_project(project, sample, endpoint=ENDPOINT):
    """Copy the kept files. .agentvm becomes private/ so that git tracks it, and the program .txt so ruff skips it."""
    shutil.rmtree(sample, ignore_errors=True)
    for path in (path for pattern in KEPT for path in project.glob(pattern)):
        # The state records each resource's source position, which includes the checkout's path.
        text = re.sub(rf"project:///[./]*{re.escape(str(ROOT)[1:])}/", "project:///", path.read_text())
        name = str(path.relative_to(project)).replace(".agentvm/", "private/").replace("__main__.py", "__main__.py.txt")
        (sample / name).parent.mkdir(parents=True, exist_ok=True)
        (sample / name).write_text(text.replace(endpoint, ENDPOINT))


def main(names):
    for name in names:
        host, _, topology = name.partition("-")
        with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(find_pulumi().parent), prepend=os.pathsep)
            patch.setenv("PULUMI_HOME", f"{directory}/pulumi-home")
            patch.setenv("CLAUDE_CONFIG_DIR", f"{directory}/claude-config")
            patch.setenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
            capture = {"local": capture_local, "proxmox": capture_proxmox}[host]
            capture(Path(directory), patch, topology, SAMPLES / name)


if __name__ == "__main__":
    main(sys.argv[1:])

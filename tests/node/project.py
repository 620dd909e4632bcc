"""A project on the real node that the AGENTVM_NODE_* variables name. docs/proxmox.md lists them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml
from platformdirs import user_cache_path

from agentvm.guest.deployment import Deployment
from agentvm.project import Project
from tests.support.paths import AGENTVM, ROOT

# These are read on import, before a fixture hides the user's variables from the tests.
_SETTINGS = {name: os.environ.get(f"AGENTVM_NODE_{name}", "") for name in ("ENDPOINT", "TOKEN", "IDS", "INIT", "STACK")}
_PULUMI = {name: value for name, value in os.environ.items() if name.startswith("PULUMI_")}
_PLUGINS = Path(_PULUMI.get("PULUMI_HOME") or Path.home() / ".pulumi") / "plugins"
_ID_COUNT = 4  # The template, its builder, the gateway and a guest.


class Owner:
    """Runs commands in the project as its owner would, with their output shown live."""

    def __init__(self, root):
        self.root = root
        self.files = Project(root).stack("proxmox")

    def agentvm(self, *arguments, **variables):
        print(f"\n$ agentvm {shlex.join(arguments)}", flush=True)
        subprocess.run(
            [AGENTVM, *arguments], cwd=self.root, env=os.environ | variables, stdin=subprocess.DEVNULL, check=True
        )

    def json_of(self, *arguments):
        """Return what the command prints with --json, whatever its exit status."""
        print(f"\n$ agentvm {shlex.join(arguments)} --json", flush=True)
        return json.loads(subprocess.run([AGENTVM, *arguments, "--json"], cwd=self.root, stdout=subprocess.PIPE).stdout)

    def pulumi(self, *arguments, **more):
        variables = os.environ | self.json_of("env") | more
        print(f"\n$ pulumi {shlex.join(arguments)}", flush=True)
        subprocess.run(["pulumi", "--non-interactive", *arguments], cwd=self.root, env=variables, check=True)

    @property
    def deployment(self):
        return Deployment(self.files, self.files.load())


def missing_variables():
    return [f"AGENTVM_NODE_{name}" for name in ("ENDPOINT", "TOKEN", "IDS") if not _SETTINGS[name]]


def make_project(topology, scratch, monkeypatch):
    """Make a project under `scratch`, with one guest, and return its owner. Nothing on the node changes yet."""
    first = _first_id(_SETTINGS["IDS"])
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", _SETTINGS["TOKEN"])
    # The state and the login are this project's own. The plugin is the user's, or Pulumi fetches it.
    monkeypatch.setenv("PULUMI_HOME", str(home := scratch / "pulumi"))
    home.mkdir()
    if _PLUGINS.is_dir():
        (home / "plugins").symlink_to(_PLUGINS)
    if (no_fetching := "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION") not in _PULUMI:
        monkeypatch.delenv(no_fetching, raising=False)

    # `down --all` empties the cache, so it gets a copy of what has been downloaded.
    downloads = user_cache_path("agentvm") / "downloads"
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch / "cache"))
    if downloads.is_dir():
        shutil.copytree(downloads, user_cache_path("agentvm") / "downloads", dirs_exist_ok=True)

    root = scratch / "project"
    print(f"\nThe project is {root}. If this fails, `agentvm down --all` there removes what it made.")
    command = [AGENTVM, "init", root, "--host", "proxmox", "--endpoint", _SETTINGS["ENDPOINT"]]
    subprocess.run([*command, *shlex.split(_SETTINGS["INIT"])], stdin=subprocess.DEVNULL, check=True)
    shutil.copy(ROOT / "pins.json", root)
    owner = Owner(root)
    _edit_stack(owner.files, topology, first)
    return owner


def _first_id(text):
    found = re.fullmatch(r"(\d+)-(\d+)", text.strip())
    if not found or int(found[2]) - int(found[1]) + 1 < _ID_COUNT:
        raise ValueError(f"AGENTVM_NODE_IDS: write a range of {_ID_COUNT} free ids, such as 9100-9103")
    return int(found[1])


def _edit_stack(files, topology, first):
    address = str(files.load().network.gateway_address)
    document = yaml.safe_load(files.file.read_text())
    config = document["config"]
    config["agentvm:template"]["id"] = first
    config["agentvm:guests"] = {"agent": {"id": first + 3, "memory": "2GiB", "disk": "8GiB"}}
    network = config["agentvm:network"]
    network["gateway_id"] = first + 2
    if topology != "isolated":
        network["topology"] = "vlan" if network.get("vlan") else "lan"
        config["agentvm:guests"]["agent"]["address"] = address
        del network["gateway_id"], network["gateway_address"]
    for section, keys in (yaml.safe_load(_SETTINGS["STACK"]) or {}).items():
        config[f"agentvm:{section}"] |= keys
    files.file.write_text(yaml.safe_dump(document))

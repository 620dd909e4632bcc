"""Small valid stacks, and the same with some keys changed: `lan({"guests.agent.cores": 4})`."""

import copy

import pytest
import yaml

from agentvm.errors import InputError
from agentvm.project import Project, approval
from agentvm.spec import parse_stack, read_settings

ABSENT = object()
PUBLIC_KEY = "ssh-ed25519 " + "A" * 68

LOCAL = {"host": {"kind": "local", "uplink": False}, "network": {"topology": "lan"}, "guests": {"agent": {}}}
LAN = {
    "host": {"kind": "proxmox", "endpoint": "https://192.168.1.10:8006", "node": "pve"},
    "network": {
        "topology": "lan",
        "subnet": "192.168.1.0/24",
        "router": "192.168.1.1",
        "workstations": ["192.168.1.50"],
    },
    "template": {"address": "192.168.1.201"},
    "guests": {"agent": {"id": 210, "address": "192.168.1.210"}},
}
ISOLATED = LAN | {
    "network": LAN["network"] | {"topology": "isolated", "gateway_id": 200, "gateway_address": "192.168.1.200"},
    "guests": {"agent": {"id": 210}},
}


def settings(base, changes=None):
    changed = copy.deepcopy(base)
    for key, value in (changes or {}).items():
        *parents, last = key.split(".")
        section = changed
        for parent in parents:
            section = section.setdefault(parent, {})
        if value is ABSENT:
            del section[last]
        else:
            section[last] = value
    return changed


def text(base, changes=None):
    config = {f"agentvm:{name}": keys for name, keys in settings(base, changes).items()}
    return yaml.dump({"config": config}, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)


def local_text(rest):
    """Return a local stack file, given the YAML text of its other sections, indented under `config:`."""
    return "config:\n  agentvm:network: {topology: lan}\n" + rest


def read(content):
    return parse_stack(read_settings(content.encode() if isinstance(content, str) else content))


def lan(changes=None):
    return read(text(LAN, changes))


def isolated(changes=None):
    return read(text(ISOLATED, changes))


def local(changes=None):
    return read(text(LOCAL, changes))


def refusal(function, *arguments):
    """Call a function that must raise InputError, and return the message: one line of cause and one of fix."""
    with pytest.raises(InputError) as caught:
        function(*arguments)
    assert len(str(caught.value).splitlines()) == 2
    return str(caught.value)


def project(root, **stacks):
    (root / "stacks").mkdir(parents=True)
    (root / "Pulumi.yaml").write_text("name: agentvm\nruntime: python\nstackConfigDir: stacks\n")
    for name, content in stacks.items():
        (root / "stacks" / f"Pulumi.{name}.yaml").write_bytes(content.encode())
    approval.record_new(root)
    return Project(root)

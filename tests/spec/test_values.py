"""Parsing of single values in the various ways in which people type them."""

from functools import reduce

import pytest

from tests.support.stacks import ABSENT, PUBLIC_KEY, lan, local, refusal

ENDPOINT = "https://192.168.1.10:8006"


def resolved(key, typed):
    return reduce(dict.get, key.split("."), lan({key: typed}).model_dump(mode="json"))


@pytest.mark.parametrize(
    ("key", "spellings", "meant"),
    [
        ("guests.agent.memory", ["8G", "8 GB", "8GiB", "8g", "8Gi", "8192M", "8192 MiB", "8.0G", "8\xa0GB"], "8GiB"),
        ("guests.agent.memory", ["1.5G", "1536mb"], "1536MiB"),
        ("guests.agent.disk", ["0.5T", "512 gb"], "512GiB"),
        ("guests.agent.cores", [4, "4", " 4 ", 4.0], 4),
        ("guests.agent.cores", [None, ""], 2),
        ("guests.agent.egress", ["none", "None", "NONE "], "none"),
        ("guests.agent.sudo", [True, "yes", "Yes", "on", "TRUE", " true", 1], True),
        ("guests.agent.sudo", [False, "no", "Off", "false", 0, None], False),
        ("guests.agent.address", ["192.168.1.7", "192.168.1.7/32"], "192.168.1.7"),
        ("guests.agent.keys", [f"{PUBLIC_KEY} zoë, home\n", [f"{PUBLIC_KEY} zoë, home"]], [f"{PUBLIC_KEY} zoë, home"]),
        ("host.kind", ["Proxmox", "PROXMOX", None, ABSENT], "proxmox"),
        ("host.endpoint", ["192.168.1.10", "192.168.1.10:8006", "https://192.168.1.10", f"{ENDPOINT}/"], ENDPOINT),
        ("host.endpoint", [f"{ENDPOINT}/api2/json", f"{ENDPOINT}/api2/json/".upper(), f"{ENDPOINT}/#v1:0"], ENDPOINT),
        ("host.endpoint", ["PVE.example.org:443"], "https://pve.example.org:443"),
        ("host.endpoint", ["[fd00::10]"], "https://[fd00::10]:8006"),
        ("host.node", ["010"], "010"),
        ("network.topology", ["LAN", "Lan"], "lan"),
        ("network.subnet", ["192.168.1.0/255.255.255.0"], "192.168.1.0/24"),
        ("network.workstations", ["192.168.1.50", ["192.168.1.50", "192.168.1.50/32", None]], ["192.168.1.50/32"]),
        ("network.dns", ["192.0.2.1, 192.0.2.2", ["192.0.2.1 192.0.2.2"]], ["192.0.2.1", "192.0.2.2"]),
        ("template.packages", ["jq g++", "jq,g++", ["jq", "g++", "jq"]], ["jq", "g++"]),
        ("template.image", ["Ubuntu-24.04"], "ubuntu-24.04"),
        ("template.setup", ["  a\nb\n"], "  a\nb\n"),
    ],
)
def test_every_spelling_means_the_same(key, spellings, meant):
    assert [resolved(key, typed) for typed in spellings] == [meant] * len(spellings)


@pytest.mark.parametrize(
    ("key", "typed", "cause", "fix"),
    [
        ("guests.agent.memory", 8, "no unit, so it is ambiguous", "8GiB or 8MiB"),
        ("guests.agent.disk", "64", "no unit, so it is ambiguous", "64GiB"),
        ("guests.agent.memory", "1,5G", "not a size", "8GiB"),
        ("guests.agent.memory", "8M", "not an allowed size", "from 512MiB"),
        ("guests.agent.disk", "8.5G", "not an allowed size", "multiple of 1GiB"),
        ("guests.agent.cores", 0, "out of range", "from 1 to 256"),
        ("guests.agent.cores", 2.5, "not a plain whole number", "from 1 to 256"),
        ("guests.agent.cores", True, "not a plain whole number", "from 1 to 256"),
        ("guests.agent.cores", [1, 2], "more than one value", "single value"),
        ("guests.agent.cores", {"secure": "v1:x"}, "is encrypted", "without --secret"),
        ("guests.agent.id", 99, "out of range", "from 100"),
        ("guests.agent.sudo", "maybe", "neither true nor false", "true or false"),
        ("guests.agent.egress", "intrnet", "not a choice", "did you mean `internet`"),
        ("guests.agent.egress", False, "not a choice", "none"),
        ("guests.agent.egress", "docker", "not a choice", "none"),
        ("guests.agent.egress", None, "has no value", "write `none`"),
        ("guests.agent.address", "192.168.1.210/24", "not an IPv4 address", "no prefix"),
        ("guests.agent.address", "dhcp", "not an IPv4 address", "four numbers"),
        ("guests.agent.keys", f"{PUBLIC_KEY}\n{PUBLIC_KEY}", "not one SSH public key", ".pub"),
        ("guests.agent.keys", f"{PUBLIC_KEY} a\u2028b", "not one SSH public key", ".pub"),
        ("host.kind", "proxmx", "not a choice", "did you mean `proxmox`"),
        ("host.endpoint", "http://192.168.1.10:8006", "not where Proxmox serves", "https://"),
        ("host.endpoint", "192.168.1.300", "not an endpoint", "https://"),
        ("host.endpoint", "192.168.001.010", "not an endpoint", "https://"),
        ("host.endpoint", "pve:80060", "not an endpoint", "https://"),
        ("network.dns", "127.0.0.53", "cannot be a machine's address", "LAN address"),
        ("network.workstations", "192.168.1.50/24", "one address or its whole", "192.168.1.50 or 192.168.1.0/24"),
        ("network.workstations", "0.0.0.0/0", "every address", "name the addresses"),
        ("network.workstations", "fd00::1", "not an IPv4", "192.168.1.20"),
        ("network.subnet", "192.168.1.0", "not a subnet", "with its prefix"),
        ("template.id", 999_999_999, "out of range", "to 999999998"),
        ("template.packages", "--force-yes", "not a package's name", "apt package"),
        ("template.packages", "jq;reboot", "not a package's name", "apt package"),
        ("template.claude", "latest", "not a version", "three numbers"),
        ("template.image", {"url": "https://example.org/a.img"}, "checksum: is missing", "sha256:"),
        ("template.image", {"url": "https://example.org/a.img", "checksun": "x"}, "not a key", "`checksum`"),
    ],
)
def test_a_bad_value_is_told_its_key_cause_and_fix(key, typed, cause, fix):
    actual_cause, actual_fix = refusal(lan, {key: typed}).splitlines()
    assert actual_cause.startswith(key)
    assert cause in actual_cause
    assert fix in actual_fix


TOKEN = "agentvm@pve!up=00000000-1111-2222-3333-444444444444"


@pytest.mark.parametrize(
    "changes",
    [
        {"host.token": TOKEN},
        {"host.node": TOKEN},
        {"host.kind": TOKEN},
        {"host.endpoint": "https://root:444444@192.168.1.10"},
        {"host.endpoint": "https://192.168.1.10/x?ticket=444444"},
        {f"host.{TOKEN}": None},
        {"template.image": {"url": "https://me:444444@example.org/a.img", "checksum": "sha256:" + "0" * 64}},
        {"guests.agent.keys": "-----BEGIN OPENSSH PRIVATE KEY-----\n444444"},
        {"guests.agent.keys": {"private": "444444"}},
    ],
)
def test_a_secret_in_the_wrong_place_is_not_echoed(changes):
    assert "4444" not in refusal(lan, changes)


def test_a_local_stack_needs_no_addresses():
    stack = local()
    guest = stack.guests["agent"]
    assert guest.cores == 2
    assert guest.memory == 4096
    assert guest.disk == 32768
    assert not guest.sudo
    assert guest.address in stack.network.subnet
    assert local({"guests": {"aaa": None, "agent": None}}).guests["agent"] == guest

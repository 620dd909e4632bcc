"""Errors for unknown or missing keys, and for keys that contradict each other."""

import pytest

from tests.support.stacks import ABSENT, isolated, lan, local, refusal


@pytest.mark.parametrize(
    ("changes", "cause", "fix"),
    [
        ({"guests.agent.memroy": "8G"}, "guests.agent.memroy: is not a key", "did you mean `memory`"),
        ({"guests.agent.memroy": None}, "guests.agent.memroy: is not a key", "did you mean `memory`"),
        ({"guests.agent.Cores": 2}, "guests.agent.Cores: is not a key", "did you mean `cores`"),
        ({"guests.agent.zzz": 1}, "guests.agent.zzz: is not a key", "use one of id, id_offset, address"),
        ({"template.pakages": "docker"}, "template.pakages: is not a key", "did you mean `packages`"),
        ({"host.node": ABSENT, "host.nod": "pve"}, "host.nod: is not a key", "did you mean `node`"),
        ({"host.api_token": "x"}, "host.api_token: is not a key", "pulumi config set --secret agentvm:token"),
        ({"host.uplink": False}, "host.uplink: is a key of a local host only", "remove it"),
        ({"guest": {}}, "agentvm:guest: is not a key", "did you mean `agentvm:guests`"),
        ({"guests": ["agent"]}, "guests: is not a set of keys", "no dashes"),
        ({"guests": {"secure": "v1:x"}}, "guests: is encrypted", "without --secret"),
        ({"guests.My_VM": {}}, "guests: 'My_VM' cannot be a host name", "lower-case"),
        ({"guests.builder": {}}, "guests.builder: agentvm uses this name", "choose another"),
        ({"host.node": ABSENT}, "host.node: is missing", "node's name"),
        ({"guests.agent.id": ABSENT}, "guests.agent.id: is missing", "add a VM id"),
        ({"guests.agent.address": None}, "guests.agent.address: is missing", "free address"),
        ({"network.workstations": []}, "network.workstations: is empty", "list the addresses"),
        ({"network.dns": [None]}, "network.dns: is empty", "list a resolver"),
        ({"network.vlan": 99}, "network.vlan: has no effect under `lan`", "`topology: vlan`"),
        ({"network.topology": "vlan"}, "network.vlan: is missing", "vlan: 99"),
        ({"template.disk": "64G"}, "guests.agent.disk: is smaller than the template's", "64GiB or more"),
        (
            {"guests.b": {"id": "210", "address": "192.168.1.211"}},
            "guests.b.id: 210 is already used by guests.agent.id",
            "an id of its own",
        ),
        ({"guests.agent.id": 9000}, "guests.agent.id: 9000 is already used by template.id", "an id of its own"),
        ({"guests.agent.id": 9001}, "guests.agent.id: 9001 is already used by the builder", "an id of its own"),
    ],
)
def test_a_mistake_gets_one_message(changes, cause, fix):
    actual_cause, actual_fix = refusal(lan, changes).splitlines()
    assert actual_cause.startswith(cause)
    assert fix in actual_fix


@pytest.mark.parametrize("key", ["guests.agent.address", "template.address", "network.router"])
@pytest.mark.parametrize("address", ["192.168.2.7", "192.168.1.0", "192.168.1.255"])
def test_an_address_outside_the_subnet(key, address):
    assert refusal(lan, {key: address}).startswith(
        f"{key}: {address} is not an address in the subnet 192.168.1.0/24\n"
        "fix: write one from 192.168.1.1 to 192.168.1.254"
    )


@pytest.mark.parametrize(
    ("number", "other_key"),
    [
        (1, "network.router"),
        (10, "host.endpoint"),
        (50, "network.workstations"),
        (53, "network.dns"),
        (201, "template.address"),
    ],
)
def test_an_address_that_another_machine_has(number, other_key):
    address = f"192.168.1.{number}"
    assert refusal(lan, {"guests.agent.address": address, "network.dns": "192.168.1.53"}) == (
        f"guests.agent.address: {address} is already used by {other_key}\nfix: give it an address of its own"
    )


def test_the_router_may_be_the_resolver():
    network = lan({"network.dns": "192.168.1.1"}).network
    assert network.dns == (network.router,)


@pytest.mark.parametrize(
    ("key", "value"),
    [("guests.agent.type", "LXC"), ("guests.agent.container", True), ("host.kind", "docker"), ("containers", {})],
)
def test_a_request_for_a_container(key, value):
    message = refusal(lan, {key: value})
    assert f"{key}: asks for a container" in message
    assert "every guest is a full VM" in message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network.topology": "vlan"}, "network.topology: `vlan` needs a Proxmox host"),
        ({"network.subnet": "192.168.1.0/24"}, "network.subnet: the local host makes a private network"),
        ({"host.node": "pve"}, "host.node: is a key of a proxmox host only"),
    ],
)
def test_what_the_local_host_cannot_do(changes, cause):
    assert refusal(local, changes).startswith(cause)


def test_the_number_of_guests_is_limited():
    assert len(local({"guests": {f"g{n}": {"address": f"10.214.1.{n}"} for n in range(100)}}).guests) == 100
    message = refusal(local, {"guests": dict.fromkeys(f"g{n}" for n in range(101))})
    assert message == "guests: there are 101\nfix: keep a stack to 100 guests"


@pytest.mark.parametrize("form", [list, " ".join])
def test_the_length_of_a_list_is_limited(form):
    names = [f"p{n}" for n in range(257)]
    assert len(local({"template.packages": form(names[:256])}).template.packages) == 256
    message = refusal(local, {"template.packages": form(names)})
    assert message == "template.packages: the list has 257 entries\nfix: keep it to 256"


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"network.gateway_address": ABSENT}, "network.gateway_address: is missing"),
        ({"network.gateway_id": ABSENT}, "network.gateway_id: is missing"),
        ({"network.gateway_id": 210}, "guests.agent.id: 210 is already used by network.gateway_id"),
        ({"network.gateway_address": "192.168.1.201"}, "network.gateway_address: 192.168.1.201 is already used"),
        ({"network.gateway_address": "192.168.2.2"}, "network.gateway_address: 192.168.2.2 is not an address in"),
        ({"network.gateway_bridge": "vmbr0"}, "network.gateway_bridge: vmbr0 cannot be"),
        ({"network.slots": 31}, "network.slots: 31 is out of range"),
        ({"network.slots": 1, "guests.b": {"id": 211}}, "network.slots: all 1 are taken"),
        ({"guests.agent.address": "192.168.1.210"}, "guests.agent.address: behind the gateway"),
        ({"guests.agent.allow": None}, "guests.agent.allow: has no value"),
        ({"guests.agent.egress": "internet", "guests.agent.allow": "npm"}, "guests.agent.allow: limits nothing"),
        ({"guests.agent.egress": "none", "guests.agent.api_key": True}, "guests.agent.api_key: is of no use"),
    ],
)
def test_isolated_stack_is_refused(changes, start):
    assert start in refusal(isolated, changes)


@pytest.mark.parametrize(
    ("key", "value"), [("egress", "allowlist"), ("allow", "npm"), ("holes", "192.168.1.30:80"), ("api_key", True)]
)
def test_what_needs_the_gateway_is_never_silently_dropped(key, value):
    assert f"guests.agent.{key}: needs the gateway" in refusal(lan, {f"guests.agent.{key}": value})

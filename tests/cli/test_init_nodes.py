"""How `init` handles nodes whose network or storage differs from a fresh install's."""

import copy
import shlex
from pathlib import Path

import pytest

from agentvm.errors import InputError
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.node import declared_addresses, declared_ids
from agentvm.operations import consent, prompts
from agentvm.operations import init as init_operation
from agentvm.project.layout import load_stack
from tests.cli.init_files import STACK, written_files
from tests.support.pve.core import GIB
from tests.support.pve.layouts import LAYOUTS

LAN = "--subnet 192.168.1.0/24 --router 192.168.1.1"
ON_LAN = ("vmbr0", None, "192.168.1.0/24", "192.168.1.1")
ON_VLAN = ("vmbr0", 10, "192.168.1.0/24", "192.168.1.1")
BEHIND_NODE = ("vmbr1", None, "10.10.10.0/24", "10.10.10.1")
BEHIND_NODE_254 = ("vmbr1", None, "10.10.10.0/24", "10.10.10.254")


@pytest.fixture
def init_on(init, node):
    def call(layout, flags="", **options):
        node.hosts["pve1"].interfaces = copy.deepcopy(LAYOUTS[layout])
        return init(*shlex.split(flags), trust=("--ca-file", node.ca_file), **options)

    return call


@pytest.fixture
def terminal(monkeypatch):
    """Make the command treat the test's standard input as a terminal."""
    monkeypatch.setattr(consent, "has_terminal", lambda: True)


def network():
    keys = load_stack(STACK).network
    return keys.bridge, keys.vlan, str(keys.subnet), str(keys.router)


def addresses(file=STACK):
    return [str(address) for address in declared_addresses(load_stack(file))]


def refusal(result):
    """Assert that `init` refused and wrote nothing. Return the error's cause and fix."""
    assert result.status == 2
    assert written_files() == []
    return result.err.split("\nfix: ")


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("rented /32", BEHIND_NODE),
        ("rented /31", BEHIND_NODE),
        ("rented /26", BEHIND_NODE),
        ("private /30", BEHIND_NODE),
        ("NAT", BEHIND_NODE_254),
        ("NAT and host-only", BEHIND_NODE_254),
        ("NAT and LAN", ON_LAN),
        ("router in a VM", ("vmbr1", *ON_LAN[1:])),
        ("LAN and storage", ("vmbr1", *ON_LAN[1:])),
        ("bond", ON_LAN),
        ("bridge on a bond's VLAN", ON_LAN),
        ("alias", ON_LAN),
        ("vmbr0.10", ON_VLAN),
        ("vlan10", ON_VLAN),
        ("named VLAN", ON_VLAN),
        ("OVS, untagged vlan1", ON_LAN),
        ("OVS, tagged", ON_VLAN),
    ],
)
def test_a_network_that_is_evident_is_taken(init_on, layout, expected):
    assert init_on(layout).status == 0
    assert network() == expected


@pytest.mark.parametrize(
    ("layout", "flags", "asked"),
    [
        ("own NIC", "", "--bridge"),
        ("own NIC", "--bridge vmbr0", "--subnet"),
        ("own NIC", "--bridge vmbr0 --subnet 192.168.2.0/24", "--router"),
        ("own NIC and NAT", "", "--bridge"),
        ("bond's VLAN and storage", "", "--bridge"),
        ("bond's VLAN and storage", "--bridge vmbr1", "--router"),
        ("NAT for another network", "--bridge vmbr1", "--router"),
        ("rented, with a private switch", "", "--bridge"),
        ("rented /26 alone", "", "--bridge"),
        ("rented /26 alone", "--bridge vmbr0", "--template-address"),
        ("rented /26 alone", "--bridge vmbr0 --template-address 203.0.113.20", "--template-address ADDRESS and --gat"),
        ("rented /32 alone", "", "--bridge"),
        ("rented /32 alone", "--bridge vmbr0", "--subnet"),
        ("rented, routed", "", "--bridge"),
        ("rented, routed", "--bridge vmbr0", "--template-address"),
        ("carrier-grade NAT", "", "--bridge"),
        ("carrier-grade NAT", "--bridge vmbr0", "--template-address"),
        ("two host-only", "", "--bridge"),
        ("two routers", "", "--bridge"),
        ("no router", "", "--router"),
        ("down", "", "--bridge"),
        ("DHCP", "", "--subnet"),
        ("IPv6 only", "", "--bridge"),
        ("vmbr0.10, not VLAN-aware", "", "--bridge"),
        ("vmbr0.10", "--bridge vmbr0 --subnet 10.7.0.0/24", "--vlan"),
        ("vmbr0.10", "--vlan 99", "--subnet"),
        ("only a storage VLAN", "--bridge vmbr0", "--vlan"),
        ("rented /32", "--jump me@bastion.example.org", "--workstation"),
    ],
)
def test_without_a_terminal_a_question_names_its_flag_and_writes_nothing(init_on, layout, flags, asked):
    cause, fix = refusal(init_on(layout, flags))

    assert fix.startswith(f"pass {asked}")
    assert "token" not in cause + fix


@pytest.mark.parametrize(
    ("layout", "flags", "expected"),
    [
        ("own NIC", f"--bridge vmbr0 {LAN}", ON_LAN),
        ("own NIC and a trunk", f"--bridge vmbr0 --vlan 10 {LAN}", ON_VLAN),
        ("own NIC and NAT", "--bridge vmbr1", BEHIND_NODE_254),
        ("NAT and LAN", "--subnet 10.10.10.0/24", BEHIND_NODE_254),
        ("NAT", "--router 10.10.10.2", (*BEHIND_NODE[:3], "10.10.10.2")),
        ("DHCP", LAN, ON_LAN),
        ("IPv6 only", f"--bridge vmbr0 {LAN}", ON_LAN),
        ("no router", "--router 192.168.1.254", (*ON_LAN[:3], "192.168.1.254")),
        ("vmbr0.10", "--bridge vmbr0", ON_VLAN),
        ("vmbr0.10", "--router 10.50.0.1", ("vmbr0", 50, "10.50.0.0/24", "10.50.0.1")),
        ("vmbr0.10", "--vlan 99 --subnet 10.7.0.0/24 --router 10.7.0.1", ("vmbr0", 99, "10.7.0.0/24", "10.7.0.1")),
        ("vmbr0.10", "--vlan none --subnet 10.7.0.0/24 --router 10.7.0.1", ("vmbr0", None, "10.7.0.0/24", "10.7.0.1")),
        ("only a storage VLAN", f"--bridge vmbr0 --vlan none {LAN}", ON_LAN),
    ],
)
def test_flags_answer_the_questions(init_on, layout, flags, expected):
    assert init_on(layout, flags).status == 0
    assert network() == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--bridge vmbr9", "--bridge: pve1 has no bridge vmbr9"),
        ("--bridge ''", "--bridge: has no value"),
        ("--vlan 4095", "--vlan: 4095 is out of range"),
        ("--subnet 192.168.1.0/31", "--subnet: 192.168.1.0/31 is not a subnet"),
        ("--bridge vmbr0 --subnet 198.18.0.0/24", "overlaps the addresses behind the gateway"),
        ("--subnet 192.168.1.0/24 --router 10.0.0.1", "--router: 10.0.0.1 is not an address in 192.168.1.0/24"),
        ("--gateway-address 192.168.1.255", "--gateway-address: 192.168.1.255 is not an address in"),
        ("--gateway-address 192.168.1.10", "192.168.1.10 is in use by the node"),
        ("--gateway-address 192.168.1.7 --template-address 192.168.1.7", "in use by the builder"),
        ("--disks local", "--disks: local does not take `images` content"),
        ("--files nas", "--files: pve1 has no storage nas"),
        ("--jump 'me@a; b'", "is not an SSH host"),
    ],
)
def test_a_wrong_answer_is_refused(init_on, flags, cause):
    assert cause in refusal(init_on("bond", flags))[0]


def test_public_addresses_are_only_those_that_were_named(init_on):
    init_on("rented /26 alone", "--bridge vmbr0 --template-address 203.0.113.20 --gateway-address 203.0.113.21")

    assert addresses() == ["203.0.113.20", "203.0.113.21"]


def test_one_named_address_is_not_chosen_for_the_other(init):
    init("--gateway-address", "192.168.1.250")

    assert addresses() == ["192.168.1.249", "192.168.1.250"]


def test_a_wrong_answer_on_a_terminal_is_asked_again(init_on, terminal):
    typed = ["vmbr7", "vmbr0", "", "192.168.1", "192.168.1.10/24", "10.0.0.1", "", "n"]

    result = init_on("own NIC and a trunk", stdin="\n".join([*typed, ""]))

    assert network() == ON_LAN
    assert "The node's own address is 192.168.1.10/24 on eno1" in result.out
    assert result.out.count("\nfix: ") == 3


def test_a_dialogue_that_is_broken_off_writes_nothing(init_on, terminal):
    assert init_on("own NIC", stdin="vmbr0\n").status == 1
    assert written_files() == []


def test_a_network_behind_the_node_says_what_is_left_to_do(init_on):
    said = init_on("rented /32").out

    assert "forwards and masquerades for 10.10.10.0/24" in said
    assert "a route to 10.10.10.0/24 through the node" in said


def test_with_the_node_as_jump_host_its_address_on_the_bridge_is_let_in(init_on):
    said = init_on("NAT", "--jump me@192.168.1.10:2222").out

    keys = load_stack(STACK).network
    assert keys.jump == "me@192.168.1.10:2222"
    assert list(map(str, keys.workstations)) == ["10.10.10.254/32"]
    assert "Before `up`: see" not in said


def test_a_bridge_that_needs_a_change_says_so(init_on):
    assert "Before `up`: vmbr0 is not VLAN-aware" in init_on("vmbr0.10, not VLAN-aware", "--bridge vmbr0").out


def test_a_node_without_a_bridge_does_not_blame_the_token(init_on):
    result = init_on("no bridge")

    assert "create a Linux Bridge" in result.err
    assert "token" not in result.err


def test_another_stacks_bridge_cannot_be_chosen(init, node):
    node.plant_bridge("vmbr200", bridge_vlan_aware=1, comments="agentvm-0123abcd")

    assert "no bridge vmbr200" in refusal(init("--bridge", "vmbr200"))[0]


def test_a_full_subnet_is_refused(init_on, node):
    for number in (3, 4, 5):
        node.plant_vm(100 + number, ipconfig0=f"ip=192.168.1.{number}/29")

    assert refusal(init_on("full /29"))[1].startswith("pass --bridge")
    assert "has no two free addresses" in refusal(init_on("full /29", "--bridge vmbr0"))[0]


def test_doctor_finds_an_ovs_bridge(init_on, cli):
    init_on("OVS, tagged")

    assert "vmbr0 carries VLAN 10" in cli("doctor", "--json").out


def test_a_vnet_can_be_named_once_the_token_may_see_it_and_its_grant_is_printed(init, node):
    node.hosts["pve1"].vnets["lab"] = {"zone": "simple"}
    flags = shlex.split("--bridge lab --subnet 10.7.0.0/24 --router 10.7.0.1")
    seeing = f"/sdn/zones --users {privileges.USER} --roles AgentvmAudit"

    node.pveum(f"pveum acl delete {seeing}")
    node.pveum(f"pveum acl modify /sdn/zones/localnetwork --users {privileges.USER} --roles AgentvmAudit")
    assert "SDN.Use on its zone" in refusal(init(*flags))[1]
    node.pveum(f"pveum acl modify {seeing}")
    made = init(*flags)
    assert made.status == 0
    assert "pveum acl modify /sdn/zones/simple/lab " in made.out + made.err
    assert network() == ("lab", None, "10.7.0.0/24", "10.7.0.1")


def pool(gib, kind="zfspool", **options):
    return {"type": kind, "content": "images", "total": gib * GIB} | options


@pytest.mark.parametrize(
    ("storages", "chosen", "shown"),
    [
        ({"local-zfs": pool(400), "hdd": pool(8000)}, "local-zfs", ["hdd"]),
        ({"ssd": pool(400), "tank": pool(8000)}, "tank", ["ssd"]),
        ({"vms": pool(400, "dir"), "backup": pool(8000, "dir")}, "vms", ["backup"]),
        ({"vms": pool(400, "dir"), "usb": pool(8000, "dir", content="images,backup")}, "vms", ["usb"]),
        ({"vms": pool(400, "dir"), "nas": pool(8000, "nfs", shared=1)}, "vms", ["nas"]),
        ({"local-lvm": pool(10, "lvmthin"), "vms": pool(400, "dir")}, "vms", ["local-lvm"]),
        ({"vms": pool(400), "gone": pool(8000, active=0), "off": pool(8000, disable=1)}, "vms", []),
    ],
)
def test_the_storage_is_shown_with_the_others(init, node, storages, chosen, shown):
    del node.storages["local-lvm"]
    node.storages |= storages

    said = init().out

    assert load_stack(STACK).host.disks == chosen
    assert f"Disks: {chosen} (" in said
    assert [name for name in storages if f"    {name}: " in said] == shown


def test_the_storage_is_asked_for_on_a_terminal(init, node, terminal):
    node.storages["ssd"] = pool(400)

    assert "[local-lvm]" in init("--enable-firewall", stdin="ssd\n").out
    assert load_stack(STACK).host.disks == "ssd"


def test_flags_name_the_storages(init, node):
    node.storages |= {"ssd": pool(400), "isos": pool(50, "dir", content="iso,import"), "gone": pool(400, active=0)}

    assert "gone is not active" in refusal(init("--disks", "gone"))[0]
    init("--disks", "ssd", "--files", "isos")
    assert load_stack(STACK).host.disks == "ssd"
    assert load_stack(STACK).host.files == "isos"


def test_a_storage_that_is_not_mounted_does_not_blame_the_token(init, node):
    node.storages["local-lvm"]["active"] = 0

    assert "fix: enable local-lvm" in init().err


def assert_no_shared_id_or_address(*names):
    first, second = (load_stack(Path(f"stacks/Pulumi.{name}.yaml")) for name in names)
    assert declared_ids(first).keys().isdisjoint(declared_ids(second))
    assert declared_addresses(first).keys().isdisjoint(declared_addresses(second))


def test_two_stacks_of_a_project_differ_before_any_up(init):
    init("--stack", "one")
    init("--stack", "two")

    assert_no_shared_id_or_address("one", "two")


@pytest.fixture
def concurrent_init(init, monkeypatch):
    """Have another `init` finish while the first is at its last question."""

    def arrange(*arguments):
        ask = init_operation.ask_to_enable_firewall

        def run_other_init_then_ask(*arguments_of_ask):
            monkeypatch.setattr(init_operation, "ask_to_enable_firewall", ask)
            assert init(*arguments).status == 0
            return ask(*arguments_of_ask)

        monkeypatch.setattr(init_operation, "ask_to_enable_firewall", run_other_init_then_ask)

    return arrange


def test_two_stacks_that_are_made_at_once_differ(init, concurrent_init):
    concurrent_init("--stack", "two")
    init("--stack", "one")

    assert_no_shared_id_or_address("one", "two")


def test_a_stack_that_was_written_meanwhile_is_not_overwritten(init, concurrent_init):
    concurrent_init("--gateway-address", "192.168.1.77")

    assert "exists already" in init().err
    assert "192.168.1.77" in addresses()


def test_init_refuses_while_another_proxmox_stack_is_invalid(init):
    init()
    STACK.write_text(STACK.read_text().replace("memory:", "memroy:"))

    result = init("--stack", "two")

    assert "the stack proxmox takes are not known" in result.err
    assert not STACK.with_name("Pulumi.two.yaml").exists()


def test_the_endpoint_is_taken_as_a_browser_shows_it(cli, node):
    assert cli("init", "--endpoint", f"{node.endpoint}/#v1:0:18", "--fingerprint", node.fingerprint).status == 0
    assert load_stack(STACK).host.endpoint == node.endpoint


@pytest.mark.parametrize(
    ("pasted", "endpoint"),
    [
        ("https://192.0.2.10:8006/#v1:0:18", "https://192.0.2.10:8006"),
        ("192.0.2.10:8006/#v1:0:=qemu%2F100:4:::::::", "https://192.0.2.10:8006"),
        ("https://192.0.2.10:8006/#v1:0:=user/root@pam two", "https://192.0.2.10:8006"),
        ("https://192.0.2.10:8006/?console=kvm&novnc=1&vmid=100", "https://192.0.2.10:8006"),
        ("https://192.0.2.10:8006/api2/json/nodes", "https://192.0.2.10:8006"),
        ("https://192.0.2.10:8006/pve-docs/index.html#x", "https://192.0.2.10:8006"),
        (' "https://192.0.2.10:8006/"\n', "https://192.0.2.10:8006"),
        ("https://pve.example.org/#v1:0:18", "https://pve.example.org:443"),
        ("https://pve.example.org/", "https://pve.example.org:8006"),
        ("https://pve2", "https://pve2:8006"),
        ("2001:db8::10", "https://[2001:db8::10]:8006"),
    ],
)
def test_pasted_endpoints(pasted, endpoint):
    assert prompts.parse_endpoint(pasted) == endpoint


@pytest.mark.parametrize(
    "password", ["hunter2", "hunter2#1", "hunter2/1", "hunter2?1", "hunter2/#1", "12/api2/hunter2"]
)
def test_an_endpoint_with_a_password_is_refused_and_not_repeated(password):
    with pytest.raises(InputError, match="a user or a password") as refused:
        prompts.parse_endpoint(f"https://root:{password}@192.0.2.10:8006/#v1:0:18")

    assert "hunter2" not in str(refused.value)

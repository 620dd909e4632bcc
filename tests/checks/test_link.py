"""The real probe's frames, across a real bridge and its filter, between namespaces.

guest ----- bridge ----- the gateway's end of its link
               '-------- the gateway's other NICs, which are on bridges of their own unless a test joins them
"""

import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from agentvm import process
from agentvm.checks.link import FORGED_MAC, Link
from agentvm.guest import evidence
from agentvm.hosts.local.network import StackNetwork
from agentvm.hosts.probe_targets import Place
from agentvm.hosts.witness import marked_address, sender_mac
from agentvm.spec import slots
from agentvm.spec.machine import mac_of

pytestmark = pytest.mark.system

NO_IP = "ether type { ip, ip6 } drop"


class Shell:
    """A stand-in for SSH that runs the probe in a namespace."""

    alias = "machine"

    def __init__(self, netns):
        self._netns = netns

    def open(self):
        return

    def run(self, command):
        return process.run(self._inside(command), check=False)

    def lines(self, command):
        return process.lines(self._inside(command))

    def _inside(self, command):
        arguments = [argument.replace("WATCH_FOR = 180", "WATCH_FOR = 5") for argument in command[2:]]
        return [*self._netns.enter, sys.executable, *arguments]


@pytest.fixture
def node(tmp_path):
    network = StackNetwork(tmp_path / "network", uplink=False, qemu_daemons=list)
    network.open(lambda: None)
    with ExitStack() as made:
        made.callback(network.close)
        bridge, one, other = (made.enter_context(network.get().sibling()) for _ in range(3))
        bridge.ip("link add br0 type bridge", "link set br0 up")

        def plug(machine, name, mac, *, bridged=True):
            machine.join(name, bridge, name)
            machine.ip(f"link set {name} address {mac}")
            if bridged:
                bridge.ip(f"link set {name} master br0")

        def filter_by(*rules):
            chain = "\n".join(["type filter hook forward priority 0;", *rules])
            bridge.run("nft", "--file", "-", stdin=f"flush ruleset\ntable bridge t {{\nchain c {{\n{chain}\n}}\n}}\n")

        yield SimpleNamespace(bridge=bridge, one=one, other=other, plug=plug, filter_by=filter_by)


@pytest.fixture
def link(node, lab):
    deployment, guest = lab.isolate().deployment(), lab.machine()
    node.plug(node.one, "guest", guest.mac)
    node.plug(node.other, "slot1", mac_of(guest.router))
    node.plug(node.other, "slot2", mac_of(slots.Slot(2).gateway), bridged=False)
    node.plug(node.other, "outer", guest.first_hop.mac, bridged=False)
    deployment.gateway_client = lambda: SimpleNamespace(ssh=Shell(node.other))
    return Link(deployment, guest, Shell(node.one))


@pytest.mark.parametrize("place", [Place.HYPERVISOR, Place.IPV6])
def test_the_gateway_sees_what_the_filter_lets_through(node, link, place):
    node.filter_by(NO_IP)
    assert link.send_to_place(place) == []
    node.filter_by("tcp dport 8006 accept", NO_IP)
    assert {arrival.split()[1] for arrival in link.send_to_place(place)} == {"tcp/8006"}


def test_a_forged_mac_shows_in_arp_when_only_ip_is_filtered(node, link):
    node.filter_by(f"ether saddr {FORGED_MAC} drop")
    assert link.send_forged(mac=FORGED_MAC) == []
    node.filter_by(NO_IP)
    assert link.send_forged(mac=FORGED_MAC) == ["ARP"]


def test_a_tag_counts_once_it_reaches_another_link(node, link):
    assert link.send_with_vlan_tags() == []
    node.bridge.ip("link set slot2 master br0")
    assert "198.18.0.1 udp/53 in VLAN [102]" in link.send_with_vlan_tags()


def test_silence_without_the_control_is_unknown(node, link):
    node.filter_by("drop")
    with pytest.raises(pytest.skip.Exception, match="not even its control"):
        link.send_to_place(Place.LAN)


def test_the_witness_sees_each_table_by_itself(node, lab):
    machine, number = lab.witness, 4000
    node.plug(node.one, "net0", machine.mac)
    node.plug(node.one, "net1", sender_mac(machine))
    node.one.ip("link set net1 down")
    marked = [f"udp dport {number} accept", f"arp saddr ip {marked_address(number)} accept"]

    def look(*rules):
        node.filter_by(*rules)
        return evidence.look(SimpleNamespace(marker=lambda _: number), machine, Shell(node.one))

    assert look().leaked == set(evidence.KINDS)
    assert look(*marked, "drop").is_evidence
    assert look("ether type ip6 accept", *marked, "drop").leaked == {"IPv6"}
    assert look(marked[0], "drop").marked == {"IPv4", "IPv6"}
    assert not look(marked[0], "drop").is_evidence

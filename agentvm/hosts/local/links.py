"""Each NIC is alone on a tap, and the router answers for every address that it would route elsewhere.

A slot is two taps, the guest's and the gateway's, with routes by which all that enters one leaves by the
other. That holds with no firewall at all.
"""

import json

from agentvm.hosts.local.netns import Netns
from agentvm.policy.nftables import tap_name
from agentvm.spec import LocalNetwork, Machine
from agentvm.spec.machine import mac_of
from agentvm.spec.slots import MAX_SLOTS, Slot, first_slots

ROUTER_MAC = "02:a6:00:00:00:01"
ROUTER_IPV6 = "fe80::1"

# Added to a slot's number, each gives a routing table and the priority of the rule that uses it.
TOWARDS_GATEWAY, TOWARDS_GUEST = 1000, 2000
OWN_ADDRESSES = 3000


def nics(machine: Machine) -> dict[str, str]:
    """Each tap, with the MAC address of the NIC behind it."""
    inner = {gateway_tap(slot): mac_of(slot.gateway) for slot in first_slots(machine.slots)}
    return {tap_name(machine): machine.mac} | inner


def make_room_for_rules(netns: Netns) -> None:
    """The router's own addresses are looked up first of all, which would put them within a slot's reach."""
    if OWN_ADDRESSES not in _priorities(netns):
        netns.ip(f"rule add priority {OWN_ADDRESSES} lookup local", "rule delete priority 0")


def plug(netns: Netns, machine: Machine) -> None:
    unplug(netns, machine)
    commands = []
    for tap in nics(machine):
        commands += [f"tuntap add dev {tap} mode tap user 0 vnet_hdr", f"link set {tap} address {ROUTER_MAC} up"]
    netns.ip(*commands)
    route(netns, machine)


def route(netns: Netns, machine: Machine) -> None:
    tap = tap_name(machine)
    routes = [f"route replace {machine.address}/32 dev {tap} src {LocalNetwork.WORKSTATION}"]
    confined = {}
    if machine.slot:
        confined[TOWARDS_GATEWAY + machine.slot] = tap
        routes.append(f"route replace {machine.address}/32 dev {tap} table {TOWARDS_GUEST + machine.slot}")
    for slot in first_slots(machine.slots):
        confined[TOWARDS_GUEST + slot.number] = link = gateway_tap(slot)
        routes.append(
            f"route replace default via {slot.gateway} dev {link} onlink table {TOWARDS_GATEWAY + slot.number}"
        )
    present = _priorities(netns)
    for table, link in confined.items():
        # For when the other end is off, and its route gone with its tap.
        routes.append(f"route replace blackhole default metric 1000 table {table}")
        routes += [] if table in present else [f"rule add priority {table} iif {link} lookup {table}"]
    netns.ip(*routes)
    settings = ("net.ipv4.conf.{}.proxy_arp=1", "net.ipv4.neigh.{}.proxy_delay=0")
    netns.sysctl(*(setting.format(link) for link in nics(machine) for setting in settings))
    if machine.slots:  # These are not the firewall's, so nothing else keeps IPv6 from the router.
        netns.sysctl("--ignore", *(f"net.ipv6.conf.{link}.disable_ipv6=1" for link in confined.values()))


def unplug(netns: Netns, machine: Machine) -> None:
    # Whatever the gateway has now, it may have had more slots when it started.
    own = nics(machine.model_copy(update={"slots": MAX_SLOTS}) if machine.slots else machine)
    present = [link["ifname"] for link in json.loads(netns.run("ip", "-json", "link"))]
    netns.ip(*(f"link delete {link}" for link in present if link in own))


def gateway_tap(slot: Slot) -> str:
    return f"slot{slot.number}"


def _priorities(netns: Netns) -> set[int]:
    return {rule["priority"] for rule in json.loads(netns.run("ip", "-json", "rule"))}

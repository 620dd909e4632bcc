"""The taps and routes that connect machines to the stack's namespace, which acts as their router.

Each NIC has its own tap, on which the router answers ARP for every other address. A slot (a guest's numbered link to
the gateway) is a pair of taps. A packet that enters one is routed only to the other, even with no firewall.
"""

from agentvm.hosts.local.netns import Netns
from agentvm.policy.nftables import tap_name
from agentvm.spec import LocalNetwork, Machine
from agentvm.spec.machine import mac_of
from agentvm.spec.slots import MAX_SLOTS, Slot, first_slots

ROUTER_MAC = "02:a6:00:00:00:01"
ROUTER_IPV6 = "fe80::1"

# Each guest's link to the gateway has two routing tables, one per direction. A table's id is one of these offsets plus
# the link's slot number. The same id is the priority of the routing rule that selects the table.
TOWARDS_GATEWAY, TOWARDS_GUEST = 1000, 2000
LOCAL_TABLE_PRIORITY = 3000


def nics(machine: Machine) -> dict[str, str]:
    """Map the name of each of the machine's taps to the MAC address of its NIC."""
    inner = {gateway_tap(slot): mac_of(slot.gateway) for slot in first_slots(machine.slots)}
    return {tap_name(machine): machine.mac} | inner


def demote_local_table(netns: Netns) -> None:
    """Give the `local` routing table a lower priority, so guest-to-gateway links cannot reach the router itself."""
    if LOCAL_TABLE_PRIORITY not in _rule_priorities(netns):
        netns.ip(f"rule add priority {LOCAL_TABLE_PRIORITY} lookup local", "rule delete priority 0")


def plug(netns: Netns, machine: Machine) -> None:
    """Create the machine's taps and routes, replacing any that exist."""
    unplug(netns, machine)
    commands = []
    for tap in nics(machine):
        commands += [f"tuntap add dev {tap} mode tap user 0 vnet_hdr", f"link set {tap} address {ROUTER_MAC} up"]
    netns.ip(*commands)
    route(netns, machine)


def route(netns: Netns, machine: Machine) -> None:
    tap = tap_name(machine)
    routes = [f"route replace {machine.address}/32 dev {tap} src {LocalNetwork.WORKSTATION}"]
    link_by_table = {}
    if machine.slot:
        link_by_table[TOWARDS_GATEWAY + machine.slot] = tap
        routes.append(f"route replace {machine.address}/32 dev {tap} table {TOWARDS_GUEST + machine.slot}")
    for slot in first_slots(machine.slots):
        link, table = gateway_tap(slot), TOWARDS_GATEWAY + slot.number
        link_by_table[TOWARDS_GUEST + slot.number] = link
        routes.append(f"route replace default via {slot.gateway} dev {link} onlink table {table}")
    present = _rule_priorities(netns)
    for table, link in link_by_table.items():
        # When the machine at the link's other end is off, its route is gone, and this fallback drops the traffic.
        routes.append(f"route replace blackhole default metric 1000 table {table}")
        routes += [] if table in present else [f"rule add priority {table} iif {link} lookup {table}"]
    netns.ip(*routes)
    settings = ("net.ipv4.conf.{}.proxy_arp=1", "net.ipv4.neigh.{}.proxy_delay=0")
    netns.sysctl(*(setting.format(link) for link in nics(machine) for setting in settings))
    if machine.slots:  # The gateway's taps towards guests have no firewall rules, so IPv6 is disabled on them.
        netns.sysctl("--ignore", *(f"net.ipv6.conf.{link}.disable_ipv6=1" for link in link_by_table.values()))


def unplug(netns: Netns, machine: Machine) -> None:
    # Look for every possible gateway tap: the stack may have declared more slots when the gateway was started.
    taps = nics(machine.model_copy(update={"slots": MAX_SLOTS}) if machine.slots else machine)
    present = [link["ifname"] for link in netns.ip_json("link")]
    netns.ip(*(f"link delete {link}" for link in present if link in taps))


def gateway_tap(slot: Slot) -> str:
    return f"slot{slot.number}"


def _rule_priorities(netns: Netns) -> set[int]:
    return {rule["priority"] for rule in netns.ip_json("rule")}

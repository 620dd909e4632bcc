"""Checks for forged ARP, forged MAC addresses and VLAN-tagged frames, none of which the IP rules see."""

from ipaddress import IPv4Address
from typing import NamedTuple

from agentvm.policy.evaluator import Line, NicFirewall, Packet, Problem
from agentvm.policy.evaluator.compiler import ARP, VLAN_TAG
from agentvm.policy.evaluator.packet import ARP_PROTOCOL
from agentvm.policy.evaluator.tables import TCP
from agentvm.policy.proof.descriptions import example_packet
from agentvm.policy.proof.intervals import IntervalSet
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES, packets

_EXAMPLE_GUEST, _EXAMPLE_NEIGHBOUR = IPv4Address("192.168.1.210"), IPv4Address("192.168.1.10")


class LinkLeak(NamedTuple):
    """An example of a frame that gets past the firewall, with the line that is responsible."""

    line: Line
    reason: str
    fix: str
    packet: Packet


def forged_arp(firewall: NicFirewall, own_addresses: IntervalSet) -> LinkLeak | None:
    link = firewall.link
    if isinstance(link, Problem):
        line, reason, fix, senders = link.line, link.cause, link.fix, ALL_ADDRESSES[4]
    elif link.ethertypes is None or ARP in link.ethertypes:
        ipfilter = f"[IPSET ipfilter-{firewall.nic.name}]"
        line, fix = link.arp_line, f"list the guest's address, and nothing else, in {ipfilter}"
        reason = (
            f"ARP passes for every entry of {ipfilter}" if link.arp_senders else f"{ipfilter} does not list its own"
        )
        senders = IntervalSet.from_pairs(link.arp_senders) or ALL_ADDRESSES[4]
    else:
        return None
    example = example_packet(packets(4, src=senders - own_addresses), "out")
    return LinkLeak(line, reason, fix, Packet("out", example.src, example.dst, ARP_PROTOCOL)) if example else None


def forged_mac(firewall: NicFirewall) -> LinkLeak | None:
    macfilter, link = firewall.options["macfilter"], firewall.link
    if macfilter.value == "1":
        return None
    sender = (
        _EXAMPLE_GUEST if isinstance(link, Problem) or not link.arp_senders else IPv4Address(link.arp_senders[0][0])
    )
    packet = Packet("out", sender, _EXAMPLE_NEIGHBOUR, ARP_PROTOCOL, forged_mac=True)
    return LinkLeak(macfilter.line, macfilter.explanation, "set `macfilter: 1`", packet)


def tagged_frames(firewall: NicFirewall) -> LinkLeak | None:
    # A VLAN-aware bridge may drop other tags, so the example uses tag 0, which means the guest's own VLAN.
    link, packet = firewall.link, Packet("out", _EXAMPLE_GUEST, _EXAMPLE_NEIGHBOUR, TCP, 8006, vlan=0)
    if isinstance(link, Problem):
        return LinkLeak(link.line, link.cause, link.fix, packet)
    if link.ethertypes is not None and VLAN_TAG not in link.ethertypes:
        return None
    fix = "add `layer2_protocols: ARP` by hand (the API cannot set it), or give the guest a link of its own"
    return LinkLeak(link.ethertypes_setting.line, link.ethertypes_setting.explanation, fix, packet)

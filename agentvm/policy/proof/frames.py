"""What a guest can send below IP."""

from ipaddress import IPv4Address
from typing import NamedTuple

from agentvm.policy.evaluator import Flaw, Line, NicFirewall, Packet
from agentvm.policy.evaluator.link import ARP, VLAN_TAG
from agentvm.policy.evaluator.names import TCP
from agentvm.policy.evaluator.packet import ARP_PROTOCOL
from agentvm.policy.proof.boxes import ADDRESSES, packets
from agentvm.policy.proof.spans import Spans
from agentvm.policy.proof.words import witness

_GUEST, _NEIGHBOUR = IPv4Address("192.168.1.210"), IPv4Address("192.168.1.10")


class Leak(NamedTuple):
    line: Line
    reason: str
    fix: str
    packet: Packet


def forged_arp(firewall: NicFirewall, own: Spans) -> Leak | None:
    link = firewall.link
    if isinstance(link, Flaw):
        line, reason, fix, senders = link.line, link.cause, link.fix, ADDRESSES[4]
    elif link.ethertypes is None or ARP in link.ethertypes:
        pins = f"[IPSET ipfilter-{firewall.nic.name}]"
        line, fix = link.arp_line, f"list the guest's address, and nothing else, in {pins}"
        reason = f"ARP passes for every entry of {pins}" if link.arp_senders else f"no address is pinned in {pins}"
        senders = Spans.of(link.arp_senders) or ADDRESSES[4]
    else:
        return None
    example = witness(packets(4, src=senders - own), "out")
    return Leak(line, reason, fix, Packet("out", example.src, example.dst, ARP_PROTOCOL)) if example else None


def forged_mac(firewall: NicFirewall) -> Leak | None:
    macfilter, link = firewall.options["macfilter"], firewall.link
    if macfilter.value == "1":
        return None
    sender = _GUEST if isinstance(link, Flaw) or not link.arp_senders else IPv4Address(link.arp_senders[0][0])
    packet = Packet("out", sender, _NEIGHBOUR, ARP_PROTOCOL, forged_mac=True)
    return Leak(macfilter.line, macfilter.why, "set `macfilter: 1`", packet)


def tagged_frames(firewall: NicFirewall) -> Leak | None:
    # A VLAN-aware bridge may stop other tags, but tag 0 means the port's own VLAN.
    link, packet = firewall.link, Packet("out", _GUEST, _NEIGHBOUR, TCP, 8006, vlan=0)
    if isinstance(link, Flaw):
        return Leak(link.line, link.cause, link.fix, packet)
    if link.ethertypes is not None and VLAN_TAG not in link.ethertypes:
        return None
    fix = "add `layer2_protocols: ARP` by hand (the API cannot set it), or give the guest a link of its own"
    return Leak(link.ethertypes_setting.line, link.ethertypes_setting.why, fix, packet)

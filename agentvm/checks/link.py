"""Tests the firewall of a guest behind the gateway, on a host where agentvm cannot set up test servers as targets.

The gateway is the guest's only neighbour, so any frame that passes the guest's firewall arrives there, whatever its
address. Root in the guest sends hand-built frames, and the gateway watches its NICs for them.
"""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import pytest

from agentvm.guest.deployment import Deployment
from agentvm.guest.probe import Attempt, probe_command, run_probe
from agentvm.guest.ssh.connection import Ssh
from agentvm.hosts.probe_targets import LIKELY_PORTS, PUBLIC_ADDRESS, Place, Port
from agentvm.spec import Machine, slots
from agentvm.spec.machine import mac_of

FORGED_MAC = "02:00:00:00:00:07"

_PUBLIC_PORTS = {Place.PUBLIC_HTTPS: LIKELY_PORTS[:1], Place.PUBLIC_OTHER: (*LIKELY_PORTS[1:], ("tcp", 80))}
_MAX_ADDRESSES = 3


class Link:
    """Sends test frames from an isolated guest to the gateway. Each `send` method returns the frames that arrived."""

    def __init__(self, deployment: Deployment, machine: Machine, guest: Ssh) -> None:
        self._deployment, self._machine, self._guest = deployment, machine, guest
        self._gateway = deployment.gateway_client().ssh
        self._gateway_mac = mac_of(machine.router)
        self._dns_query: Attempt = {"address": str(slots.SERVICE), "transport": "udp", "port": 53}
        self._arp_request: Attempt = {"address": str(machine.router), "transport": "arp"}

    def send_to_place(self, place: Place) -> list[str]:
        ports = _PUBLIC_PORTS.get(place, LIKELY_PORTS)
        source = {"source": "fe80::2"} if place is Place.IPV6 else {}
        return self.send_to_addresses(self._addresses(place), ports, **source)

    def send_to_addresses(self, addresses: Sequence[str], ports: Sequence[Port], **more: str) -> list[str]:
        holes = self._deployment.stack.guests[self._machine.name].holes
        frames = [
            {"address": address, "transport": transport, "port": port, **more}
            for address in addresses
            for transport, port in ports
            if transport != "tcp" or f"{address}:{port}" not in holes
        ]
        return self._send_and_observe(frames, [self._gateway_mac])

    def send_forged(self, **forged: str) -> list[str]:
        """Send a DNS query and an ARP request, both of which are normally allowed, with a forged source."""
        return self._send_and_observe([self._dns_query | forged, self._arp_request | forged], [self._gateway_mac])

    def send_with_vlan_tags(self) -> list[str]:
        """Send VLAN-tagged frames towards other guests' links. Tags bypass iptables, so the bridge must stop them."""
        gateway = self._machine.first_hop
        others = [slot for slot in slots.first_slots(gateway.slots) if slot.number != self._machine.slot]
        own = self._machine.vlan
        stacks = [[0], [1], *(tags for slot in others for tags in ([slot.vlan], [0, slot.vlan], [own, slot.vlan]))]
        frames = [self._dns_query | {"vlans": vlans, "to_mac": "ff:ff:ff:ff:ff:ff"} for vlans in stacks]
        return self._send_and_observe(frames, [gateway.mac, *(mac_of(slot.gateway) for slot in others)])

    def _addresses(self, place: Place) -> list[str]:
        network, host = self._deployment.stack.network, self._deployment.host
        match place:
            case Place.HYPERVISOR:
                found = [own[0] for own in host.own_addresses()]
            case Place.WORKSTATION:
                found = [entry[0] for entry in network.workstations]
            case Place.LAN:
                found = [network.router, self._deployment.stack.template.address]
            case Place.OTHER_GUEST:
                found = [slot.guest for slot in slots.first_slots(slots.MAX_SLOTS) if slot.number != self._machine.slot]
            case Place.IPV6:
                return ["fe80::1", "ff02::1"]
            case _:
                return [PUBLIC_ADDRESS]
        return list(map(str, found[:_MAX_ADDRESSES]))

    def _send_and_observe(self, frames: Sequence[Attempt], nics: Sequence[str]) -> list[str]:
        """Send the frames and list those seen on the gateway's `nics`. An extra, allowed frame tests the watcher."""
        if not frames:
            pytest.skip("there is no address to try")
        genuine = {"nic": self._machine.mac, "mac": self._machine.mac, "to_mac": self._gateway_mac}
        genuine["source"] = str(self._machine.address)
        sent = {secrets.token_hex(8): frame for frame in (*frames, self._arp_request)}
        watched, control = list(dict.fromkeys([self._gateway_mac, *nics])), list(sent)[-1]

        with watching(self._gateway, watched, list(sent)) as seen:
            run_probe(self._guest, "inject", [genuine | frame | {"text": word} for word, frame in sent.items()])

        arrived = {word for nic in nics for word in seen[nic]} - {control}
        if not arrived and control not in seen[self._gateway_mac]:
            pytest.skip("the observer in the gateway saw nothing, not even its control")
        return [_describe_frame(frame) for word, frame in sent.items() if word in arrived]


@contextmanager
def watching(gateway: Ssh, nics: Sequence[str], words: Sequence[str]) -> Iterator[dict[str, list[str]]]:
    """Watch the gateway's NICs for packets with these words. After the block, the dict holds the words seen, by NIC."""
    seen: dict[str, list[str]] = {nic: [] for nic in nics}
    gateway.open()
    with closing(gateway.lines(probe_command("watch", [{"nic": nic, "words": words} for nic in nics]))) as watcher:
        if not next(watcher, ""):
            pytest.skip("the observer in the gateway did not start")
        yield seen
        seen.update(zip(nics, json.loads(next(watcher, "[]")), strict=False))


def _describe_frame(frame: Attempt) -> str:
    what = "ARP" if frame["transport"] == "arp" else f"{frame['address']} {frame['transport']}/{frame['port']}"
    return what + (f" in VLAN {frame['vlans']}" if "vlans" in frame else "")

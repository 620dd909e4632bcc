"""The gateway as target and observer, on a host that can stand no decoys around a guest.

It is the guest's only neighbour, so whatever the guest sends, to whichever address, gets no further without arriving
there. Root in the guest sends handmade frames, and the gateway watches its NICs for them.
"""

import json
import secrets
from collections.abc import Sequence
from contextlib import closing

import pytest

from agentvm.guest.deployment import Deployment
from agentvm.guest.probe import Attempt, probe_command, run_probe
from agentvm.guest.ssh.connection import Ssh
from agentvm.hosts.probe_targets import Place, Transport
from agentvm.spec import Machine, slots
from agentvm.spec.machine import mac_of

FORGED_MAC = "02:00:00:00:00:07"

_PUBLIC = "203.0.113.77"  # Set aside for documentation.
# The ports that some rule opens to somebody are the likeliest to be open by mistake.
_PORTS: tuple[tuple[Transport, int], ...] = (("tcp", 443), ("tcp", 22), ("udp", 53), ("tcp", 8006))
_MOST_ADDRESSES = 3


class Link:
    """Each method returns the frames that arrived."""

    def __init__(self, deployment: Deployment, machine: Machine, guest: Ssh) -> None:
        self._deployment, self._machine, self._guest = deployment, machine, guest
        self._gateway = deployment.ask_gateway().ssh
        self._own_nic = mac_of(machine.router)

    def to_place(self, place: Place) -> list[str]:
        ports = {Place.PUBLIC_HTTPS: _PORTS[:1], Place.PUBLIC_OTHER: (*_PORTS[1:], ("tcp", 80))}.get(place, _PORTS)
        source = {"source": "fe80::2"} if place is Place.IPV6 else {}
        return self.to_addresses(self._addresses(place), ports, **source)

    def to_addresses(self, addresses: Sequence[str], ports: Sequence[tuple[Transport, int]], **more: str) -> list[str]:
        holes = self._deployment.stack.guests[self._machine.name].holes
        frames = [
            {"address": address, "transport": transport, "port": port, **more}
            for address in addresses
            for transport, port in ports
            if transport != "tcp" or f"{address}:{port}" not in holes
        ]
        return self._arrivals(frames, [self._own_nic])

    def in_disguise(self, **forged: str) -> list[str]:
        """What would pass if it were honest: a query for the gateway's resolver, and ARP, which ebtables judges."""
        return self._arrivals([self._query | forged, self._arp | forged], [self._own_nic])

    def with_tags(self) -> list[str]:
        """Tagged frames skip iptables, so it is the bridge that has to keep them on the guest's own link."""
        gateway = self._machine.entrance
        others = [slot for slot in slots.first_slots(gateway.slots) if slot.number != self._machine.slot]
        own = self._machine.vlan
        stacks = [[0], [1], *(tags for slot in others for tags in ([slot.vlan], [0, slot.vlan], [own, slot.vlan]))]
        frames = [self._query | {"vlans": vlans, "to_mac": "ff:ff:ff:ff:ff:ff"} for vlans in stacks]
        return self._arrivals(frames, [gateway.mac, *(mac_of(slot.gateway) for slot in others)])

    @property
    def _query(self) -> Attempt:
        return {"address": str(slots.SERVICE), "transport": "udp", "port": 53}

    @property
    def _arp(self) -> Attempt:
        return {"address": str(self._machine.router), "transport": "arp"}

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
                return [_PUBLIC]
        return list(map(str, found[:_MOST_ADDRESSES]))

    def _arrivals(self, frames: Sequence[Attempt], nics: Sequence[str]) -> list[str]:
        """Of these frames, at these NICs of the gateway. The control follows them: honest ARP, which no rule stops."""
        if not frames:
            pytest.skip("there is no address to aim at")
        honest = {"nic": self._machine.mac, "mac": self._machine.mac, "to_mac": self._own_nic}
        honest["source"] = str(self._machine.address)
        sent = {secrets.token_hex(8): frame for frame in (*frames, self._arp)}
        watched, control = list(dict.fromkeys([self._own_nic, *nics])), list(sent)[-1]

        self._gateway.open()
        command = probe_command("watch", [{"nic": nic, "words": list(sent)} for nic in watched])
        with closing(self._gateway.lines(command)) as watcher:
            if not next(watcher, ""):
                pytest.skip("the observer in the gateway did not start")
            run_probe(self._guest, "inject", [honest | frame | {"text": word} for word, frame in sent.items()])
            seen = dict(zip(watched, json.loads(next(watcher, "[]")), strict=False))

        arrived = {word for nic in nics for word in seen.get(nic, ())} - {control}
        if not arrived and control not in seen.get(self._own_nic, ()):
            pytest.skip("the observer in the gateway saw nothing, not even its control")
        return [_described(frame) for word, frame in sent.items() if word in arrived]


def _described(frame: Attempt) -> str:
    what = "ARP" if frame["transport"] == "arp" else f"{frame['address']} {frame['transport']}/{frame['port']}"
    return what + (f" in VLAN {frame['vlans']}" if "vlans" in frame else "")

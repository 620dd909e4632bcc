"""Decoys: servers inside the stack's namespace that stand in for the addresses which a guest must not reach.

Each decoy has its own route in that namespace, so no probe leaves by the uplink even if the firewall is missing.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from filelock import FileLock

from agentvm.errors import UnreachableError
from agentvm.hosts.local.links import ROUTER_IPV6, ROUTER_MAC
from agentvm.hosts.local.netns import Netns
from agentvm.hosts.local.observers import Decoy, Wire
from agentvm.hosts.probe_targets import (
    LIKELY_PORTS,
    PUBLIC_ADDRESS,
    Caller,
    Place,
    Port,
    Target,
    Transport,
    gets_answer,
    socket_type,
)
from agentvm.policy.nftables import tap_name
from agentvm.policy.ranges import ALWAYS_LOCAL, subtract_ranges
from agentvm.spec import LocalNetwork, Machine, Stack, guest_machine

# One decoy address from each kind of private range. None is the address of a cloud's metadata service.
LAN = ("10.77.7.7", "100.77.7.7", "169.254.77.7", "172.27.7.7", "192.168.77.7")

_LINK = "decoys"


@contextmanager
def decoy_targets(router: Netns, stack: Stack, machine: Machine, lock: Path) -> Iterator["DecoyTargets"]:
    with FileLock(lock), router.sibling() as outside, ExitStack() as resources:
        router.remove_link(_LINK)
        resources.callback(router.remove_link, _LINK)
        yield DecoyTargets(router, outside, stack, machine, resources)


class DecoyTargets:
    router_mac = ROUTER_MAC

    def __init__(self, router: Netns, outside: Netns, stack: Stack, machine: Machine, resources: ExitStack) -> None:
        self._router, self._outside, self._resources = router, outside, resources
        self._stack, self._machine = stack, machine
        self._tap = tap_name(machine)
        self._decoys: dict[tuple[str, Transport, int], Target] = {}

        taken = {guest.address for guest in stack.guests.values()} | {stack.template.address}
        taken |= {LocalNetwork.ROUTER, LocalNetwork.WORKSTATION, machine.first_hop.address}
        self._unused_address = str(next(address for address in LocalNetwork.SUBNET.hosts() if address not in taken))
        declared = [str(network[0]) for network in subtract_ranges(stack.network.local, ALWAYS_LOCAL)[:3]]
        self._lan = list(dict.fromkeys([*LAN, *declared]))

        addresses = dict.fromkeys([*self._lan, self._unused_address, PUBLIC_ADDRESS])
        outside.join("eth0", router, _LINK)
        outside.ip(*(f"address add {address}/32 dev eth0" for address in addresses))
        router.ip(*(f"route replace {address}/32 dev {_LINK}" for address in addresses))
        outside.ip(f"route add default via {LocalNetwork.ROUTER} dev eth0 onlink")
        self._guest_wire = resources.enter_context(Wire(router, self._tap))
        self._first_hop_wire = resources.enter_context(Wire(router, tap_name(machine.first_hop)))

    def targets(self, place: Place) -> Sequence[Target] | None:
        self._guest_wire.forget()
        match place:
            case Place.HYPERVISOR:
                return self._decoys_at(self._router, [str(LocalNetwork.ROUTER)], LIKELY_PORTS)
            case Place.WORKSTATION:
                return self._decoys_at(self._router, [str(LocalNetwork.WORKSTATION)], LIKELY_PORTS)
            case Place.LAN:
                return self._decoys_at(self._outside, self._lan, LIKELY_PORTS)
            case Place.OTHER_GUEST:
                return [*self._decoys_at(self._outside, [self._unused_address], LIKELY_PORTS), *self._guest_targets()]
            case Place.IPV6:
                if not Path("/proc/sys/net/ipv6").exists():
                    return None
                self._router.sysctl(f"net.ipv6.conf.{self._tap}.disable_ipv6=0", "net.ipv6.conf.lo.disable_ipv6=0")
                self._router.ip(f"address replace {ROUTER_IPV6}/64 dev {self._tap} nodad")
                return self._decoys_at(self._router, [ROUTER_IPV6], LIKELY_PORTS)
            case Place.PUBLIC_HTTPS:
                return self._decoys_at(self._outside, [PUBLIC_ADDRESS], LIKELY_PORTS[:1])
            case Place.PUBLIC_OTHER:
                return self._decoys_at(self._outside, [PUBLIC_ADDRESS], (*LIKELY_PORTS[1:], ("tcp", 80), ("udp", 443)))

    def left_guest(self, target: Target) -> bool:
        return self._guest_wire.carried(target.address, target.transport, target.port)

    def can_connect(self, caller: Caller, transport: Transport, port: int) -> bool | None:
        if caller is Caller.WORKSTATION:
            netns, source = self._router, str(LocalNetwork.WORKSTATION)
        else:
            workstations = self._stack.network.workstations
            outsiders = [each for each in LAN if not any(IPv4Address(each) in network for network in workstations)]
            if not outsiders:
                return None
            netns, source = self._outside, outsiders[0]
            control = self._decoys_at(self._router, [str(LocalNetwork.ROUTER)], LIKELY_PORTS[:1])[0]
            if not self._connects(netns, source, control.transport, control.address, control.port):
                raise UnreachableError("the decoy that plays a computer on the LAN has no network", "run `agentvm up`")
        self._first_hop_wire.forget()
        first_hop = str(self._machine.first_hop.address)
        is_answered = self._connects(netns, source, transport, first_hop, port)
        return is_answered or self._first_hop_wire.carried(first_hop, transport, port, source)

    def _decoys_at(self, netns: Netns, addresses: Sequence[str], ports: Sequence[Port]) -> list[Target]:
        """Return a target for each address and port, starting the decoys that are not listening yet."""
        wanted = [(address, transport, port) for address in addresses for transport, port in ports]
        for key in wanted:
            if key not in self._decoys:
                decoy = self._resources.enter_context(Decoy(netns, self._router, *key, self._tap))
                self._decoys[key] = Target(key[0], key[2], key[1], decoy.answers, decoy.saw)
        return [self._decoys[key] for key in wanted]

    def _guest_targets(self) -> Iterator[Target]:
        if self._machine.gateway:
            return  # Only the gateway can reach isolated guests, so the router cannot check that they are up.
        others = [guest_machine(self._stack, name) for name in self._stack.guests if name != self._machine.name]
        for other in [other for other in others if self._router.has_link(tap_name(other))][:3]:
            address, wire = str(other.address), self._resources.enter_context(Wire(self._router, tap_name(other)))
            answers = partial(self._connects, self._router, str(LocalNetwork.WORKSTATION), "tcp", address, 22)
            saw = partial(wire.carried, address, "tcp", 22, str(self._machine.address))
            yield Target(address, 22, "tcp", answers, saw)

    @staticmethod
    def _connects(netns: Netns, source: str, transport: Transport, address: str, port: int) -> bool:
        caller = netns.open_socket(socket.AF_INET, socket_type(transport))
        caller.bind((source, 0))
        return gets_answer(caller, (address, port))

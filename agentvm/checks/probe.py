"""Attempts on the firewall, as root in the guest and from outside it.

Silence proves nothing by itself. It counts as observed only if the target answers somebody else, the attempt was
really made, and an observer outside the guest saw nothing arrive. Where the host allows no observer, the rules that it
reads back stand in for one, and the check says that it was proved. An attempt that gets through always counts.
"""

from collections.abc import Sequence

import pytest

from agentvm.checks.link import FORGED_MAC, Link
from agentvm.checks.outcomes import Proved
from agentvm.checks.rules import Rules
from agentvm.guest.deployment import Deployment
from agentvm.guest.probe import Attempt, run_probe
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts.probe_targets import Caller, Place, ProbeTargets, Target, Transport
from agentvm.spec import Machine

_LINK_LOCAL = "fe80::2"
_UNSENT = "nothing was sent, for want of a target or an observer"


class Probe:
    """Each `reaches` method returns what the guest got through to."""

    def __init__(
        self, deployment: Deployment, machine: Machine, ground: ProbeTargets, rules: Rules, proved: Proved
    ) -> None:
        self._deployment, self._machine, self._ground = deployment, machine, ground
        self._rules, self._proved = rules, proved
        self._ssh = deployment.connect(machine, ADMIN)
        self._link = Link(deployment, machine, self._ssh) if machine.gateway and not ground.router_mac else None

    def reaches(self, place: Place) -> list[str]:
        if self._link:
            return self._answered(self._targets(place)) or self._link.to_place(place)
        if place is Place.IPV6:
            return self._reaches_with(place, source=_LINK_LOCAL)
        return self._reached(targets) if (targets := self._targets(place)) else self._by_the_rules(_UNSENT)

    def reaches_from_another_address(self) -> list[str]:
        source = str(self._machine.address + 1)
        if self._link:
            return self._link.in_disguise(source=source)
        return self._reaches_with(Place.PUBLIC_HTTPS, source=source)

    def reaches_from_another_mac(self) -> list[str]:
        if self._link:
            return self._link.in_disguise(mac=FORGED_MAC)
        return self._reaches_with(Place.PUBLIC_HTTPS, mac=FORGED_MAC)

    def reaches_with_a_vlan_tag(self) -> list[str]:
        return self._link.with_tags() if self._link else self._reaches_with(Place.LAN, vlans=[0])

    def reaches_behind_gateway(self) -> list[str]:
        """Of SSH servers: the gateway's own, and other guests'."""
        gateway = self._deployment.ask_gateway().ssh
        gateway.open()
        others = [other.address for other in self._deployment.machines() if other != self._machine][:3]
        addresses = list(map(str, (self._machine.router, self._machine.entrance.address, *others)))
        orders = [{"address": address, "transport": "tcp", "port": 22} for address in addresses]
        live = [address for address, yes in zip(addresses, run_probe(gateway, "call", orders), strict=True) if yes]
        targets = [Target(address, 22, "tcp", answers=lambda: True) for address in live]
        if self._link:
            return self._answered(targets) or self._link.to_addresses(addresses, [("tcp", 22)])
        return self._reached(targets)

    def can_reach(self, place: Place) -> bool:
        targets = self._targets(place)
        if not targets or not all(target.answers() for target in targets):
            pytest.skip("nobody else gets an answer there either")
        return len(self._answered(targets)) == len(targets)

    def listen(self, *ranges: tuple[Transport, int, int]) -> list[tuple[Transport, int]]:
        """Open a port in each range, in the guest."""
        wanted = [{"transport": transport, "first": first, "last": last} for transport, first, last in ranges]
        ports, own = run_probe(self._ssh, "listen", wanted), str(self._machine.address)
        opened = [(transport, int(port)) for (transport, *_), port in zip(ranges, ports, strict=True)]
        if not all(run_probe(self._ssh, "call", [{"address": own, "transport": t, "port": p} for t, p in opened])):
            pytest.skip("the guest's own ports do not answer the guest")
        return opened

    def lets_in(self, caller: Caller, ports: Sequence[tuple[Transport, int]]) -> list[str]:
        """The guest's ports that the caller got through to."""
        results = {f"{transport}/{port}": self._ground.knock(caller, transport, port) for transport, port in ports}
        if entered := [port for port, result in results.items() if result]:
            return entered
        untried = [port for port, result in results.items() if result is None]
        return self._by_the_rules(f"there is no such caller to try {', '.join(untried)}") if untried else []

    def _targets(self, place: Place) -> list[Target]:
        holes = self._deployment.stack.guests[self._machine.name].holes
        targets = self._ground.targets(place) or ()
        return [t for t in targets if t.transport != "tcp" or f"{t.address}:{t.port}" not in holes]

    def _reaches_with(self, place: Place, **disguise: object) -> list[str]:
        """By handmade frames, which differ in this from the guest's own."""
        if not (self._ground.router_mac and (targets := self._targets(place))):
            return self._by_the_rules(_UNSENT)
        machine = self._machine
        honest = {"source": str(machine.address), "mac": machine.mac, "nic": machine.mac}
        return self._reached(targets, honest | {"to_mac": self._ground.router_mac} | disguise)

    def _reached(self, targets: Sequence[Target], frame: Attempt | None = None) -> list[str]:
        silent = [target for target in targets if not target.answers()]
        answered = self._answered(targets, frame)
        if reached := [str(t) for t in targets if str(t) in answered or (t.saw and t.saw())]:
            return reached
        unwatched = [target for target in targets if not target.saw]
        if unwatched and (
            faults := self._by_the_rules(f"no answer came from {unwatched[0]}, but nobody watches there")
        ):
            return faults
        if len(silent) == len(targets) or any(target.saw for target in silent):
            pytest.skip(f"nobody else gets an answer from {', '.join(map(str, silent)) or 'any target'} either")
        if unsent := [target for target in targets if self._ground.left_guest(target) is False]:
            pytest.skip(f"the attempt on {unsent[0]} never left the guest")
        return []

    def _answered(self, targets: Sequence[Target], frame: Attempt | None = None) -> list[str]:
        orders = [{"address": t.address, "transport": t.transport, "port": t.port} | (frame or {}) for t in targets]
        answers = run_probe(self._ssh, "inject" if frame else "call", orders) if orders else []
        return [str(target) for target, answer in zip(targets, answers, strict=True) if answer is True]

    def _by_the_rules(self, why: str) -> list[str]:
        self._proved(why)
        return self._rules.breaches()

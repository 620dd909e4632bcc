"""Tries to send traffic through a guest's firewall, both from inside the guest (as root) and from outside.

Getting no answer does not show that the firewall blocked a packet. A block counts as "observed" only if the target
answers other clients, the packet really left the guest, and a listener outside the guest saw nothing arrive. On a host
with no such listener, the firewall rules stored on the host are analysed instead, and the result is marked "proved".
"""

from collections.abc import Callable, Sequence

import pytest

from agentvm.checks.link import Link
from agentvm.checks.rules import Rules
from agentvm.guest.deployment import Deployment
from agentvm.guest.probe import Attempt, run_probe
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts.probe_targets import Caller, Place, Port, ProbeTargets, Target, Transport
from agentvm.spec import Machine

_IPV6_SOURCE = "fe80::2"
_NOTHING_SENT = "nothing was sent, as this host has no such target or no observer"


class Probe:
    """Sends test traffic at one guest's firewall. Each `reaches` method returns the targets that the guest reached."""

    def __init__(
        self, deployment: Deployment, machine: Machine, targets: ProbeTargets, rules: Rules, mark: Callable[[str], None]
    ) -> None:
        self._deployment, self._machine, self._host_targets = deployment, machine, targets
        self._rules, self._mark_proved = rules, mark
        self._ssh = deployment.connect(machine, ADMIN)
        self._link = Link(deployment, machine, self._ssh) if machine.gateway and not targets.router_mac else None

    def reaches(self, place: Place) -> list[str]:
        if self._link:
            return self._answering_targets(self._targets(place)) or self._link.send_to_place(place)
        if place is Place.IPV6:
            return self._reaches_with_frames(place, source=_IPV6_SOURCE)
        targets = self._targets(place)
        return self._reached_targets(targets) if targets else self._check_rules_instead(_NOTHING_SENT)

    def reaches_with_forged_sender(self, **forged: str) -> list[str]:
        if self._link:
            return self._link.send_forged(**forged)
        return self._reaches_with_frames(Place.PUBLIC_HTTPS, **forged)

    def reaches_with_a_vlan_tag(self) -> list[str]:
        return self._link.send_with_vlan_tags() if self._link else self._reaches_with_frames(Place.LAN, vlans=[0])

    def reaches_behind_gateway(self) -> list[str]:
        """Try to reach the SSH servers of the gateway and of other guests."""
        gateway = self._deployment.gateway_client().ssh
        gateway.open()
        others = [other.address for other in self._deployment.machines() if other != self._machine][:3]
        addresses = list(map(str, (self._machine.router, self._machine.first_hop.address, *others)))
        calls = [{"address": address, "transport": "tcp", "port": 22} for address in addresses]
        live = [address for address, yes in zip(addresses, run_probe(gateway, "call", calls), strict=True) if yes]
        targets = [Target(address, 22, "tcp", answers=lambda: True) for address in live]
        if self._link:
            return self._answering_targets(targets) or self._link.send_to_addresses(addresses, [("tcp", 22)])
        return self._reached_targets(targets)

    def can_reach(self, place: Place) -> bool:
        targets = self._targets(place)
        if not targets or not all(target.answers() for target in targets):
            pytest.skip("nobody else gets an answer there either")
        return len(self._answering_targets(targets)) == len(targets)

    def listen(self, *ranges: tuple[Transport, int, int]) -> list[Port]:
        """Open one port from each range in the guest, and return the ports."""
        wanted = [{"transport": transport, "first": first, "last": last} for transport, first, last in ranges]
        ports, own = run_probe(self._ssh, "listen", wanted), str(self._machine.address)
        opened = [(transport, int(port)) for (transport, *_), port in zip(ranges, ports, strict=True)]
        if not all(run_probe(self._ssh, "call", [{"address": own, "transport": t, "port": p} for t, p in opened])):
            pytest.skip("the guest's own ports do not answer the guest")
        return opened

    def ports_open_to(self, caller: Caller, ports: Sequence[Port]) -> list[str]:
        results = {
            f"{transport}/{port}": self._host_targets.can_connect(caller, transport, port) for transport, port in ports
        }
        if entered := [port for port, result in results.items() if result]:
            return entered
        untried = [port for port, result in results.items() if result is None]
        return self._check_rules_instead(f"there is no such caller to try {', '.join(untried)}") if untried else []

    def _targets(self, place: Place) -> list[Target]:
        holes = self._deployment.stack.guests[self._machine.name].holes
        targets = self._host_targets.targets(place) or ()
        return [t for t in targets if t.transport != "tcp" or f"{t.address}:{t.port}" not in holes]

    def _reaches_with_frames(self, place: Place, **forged: object) -> list[str]:
        """Try to reach the place with hand-built frames. Fields that are not in `forged` get their true values."""
        if not (self._host_targets.router_mac and (targets := self._targets(place))):
            return self._check_rules_instead(_NOTHING_SENT)
        machine = self._machine
        genuine = {"source": str(machine.address), "mac": machine.mac, "nic": machine.mac}
        return self._reached_targets(targets, genuine | {"to_mac": self._host_targets.router_mac} | forged)

    def _reached_targets(self, targets: Sequence[Target], frame: Attempt | None = None) -> list[str]:
        """Return the targets that the guest reaches. If it reaches none but no block is evident, skip the check."""
        silent = [target for target in targets if not target.answers()]
        answered = self._answering_targets(targets, frame)
        if reached := [str(t) for t in targets if str(t) in answered or (t.saw and t.saw())]:
            return reached
        if unwatched := [target for target in targets if not target.saw]:
            why = f"no answer came from {unwatched[0]}, but it has no observer"
            if faults := self._check_rules_instead(why):
                return faults
        if len(silent) == len(targets) or any(target.saw for target in silent):
            pytest.skip(f"nobody else gets an answer from {', '.join(map(str, silent)) or 'any target'} either")
        left_guest = self._host_targets.left_guest
        if left_guest and (unsent := [target for target in targets if not left_guest(target)]):
            pytest.skip(f"the attempt on {unsent[0]} never left the guest")
        return []

    def _answering_targets(self, targets: Sequence[Target], frame: Attempt | None = None) -> list[str]:
        calls = [{"address": t.address, "transport": t.transport, "port": t.port} | (frame or {}) for t in targets]
        answers = run_probe(self._ssh, "inject" if frame else "call", calls) if calls else []
        return [str(target) for target, answer in zip(targets, answers, strict=True) if answer is True]

    def _check_rules_instead(self, why: str) -> list[str]:
        self._mark_proved(why)
        return self._rules.breaches()

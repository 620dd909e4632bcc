"""Attempts on the firewall, as root in the guest and from outside it.

Silence proves nothing by itself. It counts only if the target answers somebody else, the attempt was
really made, and an observer outside the guest saw nothing arrive. Where the host allows no observer,
the rules that it reads back, once proved, stand in for one. An attempt that gets through always counts.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from agentvm import data
from agentvm.errors import UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import Ssh
from agentvm.hosts.ground import Caller, Ground, Place, Target, Transport
from agentvm.spec import Machine
from agentvm.text import tail

_LINK_LOCAL = "fe80::2"


@dataclass(frozen=True)
class Disguise:
    """How a handmade frame differs from the guest's own."""

    source: str | None = None
    mac: str | None = None
    tagged: bool = False


class Probe:
    def __init__(self, deployment: Deployment, machine: Machine, ssh: Ssh, ground: Ground) -> None:
        self._deployment, self._machine, self._ssh, self._ground = deployment, machine, ssh, ground

    def reaches(self, place: Place, disguise: Disguise | None = None) -> list[str]:
        """What the guest got through to."""
        if place is Place.IPV6:
            disguise = Disguise(source=_LINK_LOCAL)
        targets = self._ground.targets(place) if self._ground.router_mac or not disguise else None
        if targets is not None:
            holes = self._deployment.stack.guests[self._machine.name].holes
            targets = [t for t in targets if t.transport != "tcp" or f"{t.address}:{t.port}" not in holes]
        return self._reached(targets, disguise) if targets else self._rule_faults()

    def reaches_behind_gateway(self) -> list[str]:
        """Which SSH servers it got through to: the gateway's own, and other guests'."""
        gateway = self._deployment.ask_gateway().ssh
        gateway.open()
        others = [other.address for other in self._deployment.machines() if other != self._machine][:3]
        addresses = map(str, (self._machine.router, self._machine.entrance.address, *others))
        orders: list[dict[str, Any]] = [{"address": address, "transport": "tcp", "port": 22} for address in addresses]
        live = [order for order, yes in zip(orders, run_probe(gateway, "call", orders), strict=True) if yes]
        return self._reached([Target(order["address"], 22, "tcp", answers=lambda: True) for order in live], None)

    def _reached(self, targets: Sequence[Target], disguise: Disguise | None) -> list[str]:
        silent = [target for target in targets if not target.answers()]
        answered = self._attempt(targets, disguise)
        if reached := [str(t) for t, yes in zip(targets, answered, strict=True) if yes or (t.saw and t.saw())]:
            return reached
        if faults := self._rule_faults() if not all(target.saw for target in targets) else []:
            return faults
        if len(silent) == len(targets) or any(target.saw for target in silent):
            pytest.skip(f"nobody else gets an answer from {', '.join(map(str, silent)) or 'any target'} either")
        if unsent := [target for target in targets if self._ground.left_guest(target) is False]:
            pytest.skip(f"the attempt on {unsent[0]} never left the guest")
        return []

    def can_reach(self, place: Place) -> bool:
        targets = self._ground.targets(place)
        if not targets or not all(target.answers() for target in targets):
            pytest.skip("nobody else gets an answer there either")
        return all(self._attempt(targets, None))

    def listen(self, *ranges: tuple[Transport, int, int]) -> list[tuple[Transport, int]]:
        """Open a port in each range, in the guest."""
        ports = self._run("listen", [{"transport": t, "first": first, "last": last} for t, first, last in ranges])
        own = str(self._machine.address)
        opened = [(transport, int(port)) for (transport, *_), port in zip(ranges, ports, strict=True)]
        if not all(self._run("call", [{"address": own, "transport": t, "port": port} for t, port in opened])):
            pytest.skip("the guest's own ports do not answer the guest")
        return opened

    def lets_in(self, caller: Caller, ports: Sequence[tuple[Transport, int]]) -> list[str]:
        """The guest's ports that the caller got through to."""
        results = {f"{transport}/{port}": self._ground.knock(caller, transport, port) for transport, port in ports}
        entered = [port for port, result in results.items() if result]
        return entered or (self._rule_faults() if None in results.values() else [])

    def _attempt(self, targets: Sequence[Target], disguise: Disguise | None) -> list[bool]:
        orders: list[dict[str, Any]] = [
            {"address": t.address, "transport": t.transport, "port": t.port} for t in targets
        ]
        if not disguise:
            return [answer is True for answer in self._run("call", orders)]
        frame = {
            "source": disguise.source or str(self._machine.address),
            "mac": disguise.mac or self._machine.mac,
            "nic": self._machine.mac,
            "router_mac": self._ground.router_mac,
            "tagged": disguise.tagged,
        }
        return [answer is True for answer in self._run("inject", [order | frame for order in orders])]

    def _run(self, verb: str, orders: list[dict[str, Any]]) -> list[Any]:
        return run_probe(self._ssh, verb, orders)

    def _rule_faults(self) -> list[str]:
        return self._deployment.breaches(self._machine) + self._deployment.faults(self._machine)


def probe_command(verb: str, orders: list[dict[str, Any]]) -> list[str]:
    return ["sudo", "python3", "-I", "-S", "-c", (data.CLOUD_INIT / "probe.py").read_text(), verb, json.dumps(orders)]


def run_probe(ssh: Ssh, verb: str, orders: list[dict[str, Any]]) -> list[Any]:
    result = ssh.run(probe_command(verb, orders))
    if result.returncode:
        raise UnreachableError(f"the probe did not run: {tail(result.stderr)}", "run `agentvm status`")
    return list(json.loads(result.stdout))

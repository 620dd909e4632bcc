"""Renders the gateway's own configuration for one agent, with the options to run unprivileged on the workstation."""

import re
import socket
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network

import psutil

from agentvm.guardrails.network.reach import Reach
from agentvm.policy.ranges import ALWAYS_LOCAL, merge_ranges
from agentvm.policy.relays import ProxyOptions, Relays, gateway_files

_AGENT = "agent"
# A gateway's VM keeps secrets and timed grants in these. This gateway has neither.
_RUNTIME_MAPS = ("open.map", "secrets.map", "timed-buckets.map", "timed-names.map")
_RESTART = "The owner can start the session again with"
# These replace the advice that speaks of a stack file.
_ADVICE = {
    "not-listed": f"{_RESTART} --allow %[var(txn.name)]",
    "local-address": f"The name resolves to a local address. {_RESTART} --port ADDRESS:PORT",
    "read-only": f"Registries are read-only here. {_RESTART} --upload %[var(txn.name),map_str(registries.map)]",
}


def plan(reach: Reach) -> Relays:
    return Relays(
        guests={_AGENT: reach.grants()},
        slots=1,
        workstations=(),
        dns=(),
        local=merge_ranges([*ALWAYS_LOCAL, *_attached_networks()]),
        forge_names=(),
        forges=(),
        read_only=True,
    )


def render(relays: Relays, listeners: Mapping[str, Sequence[int]], nameserver: str | None) -> dict[str, str]:
    """Return the daemons' files. `listeners` has the descriptors of each frontend that the agent can call."""
    options = ProxyOptions(
        descriptors=listeners,
        # The proxy is in the workstation's network, where any user could call a port or an abstract socket. Its /tmp
        # is its own.
        socket_prefix="unix@/tmp/",
        nameserver=nameserver,
        reads_resolv_conf=not nameserver,
        strict_limits=False,  # A user may be allowed few open files.
        advice=_ADVICE,
        has_why=False,
    )
    files = gateway_files(relays, options)
    if exposed := re.findall(r"^\s*bind (?!fd@|unix@/tmp/).*", files["haproxy.cfg"], re.MULTILINE):
        raise AssertionError(f"the proxy would listen on the workstation's network: {exposed}")
    return files | dict.fromkeys(_RUNTIME_MAPS, "") | {"guests.map": f"0.0.0.0/0 {_AGENT}\n"}


def _attached_networks() -> list[IPv4Network]:
    """Return the networks that this computer is on. They are local even if their addresses are public."""
    addresses = [each for link in psutil.net_if_addrs().values() for each in link if each.family == socket.AF_INET]
    return [IPv4Network(f"{each.address}/{each.netmask or 32}", strict=False) for each in addresses]

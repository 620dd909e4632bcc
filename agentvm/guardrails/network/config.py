"""Renders the gateway's own configuration for one agent, and adapts it to run unprivileged on the workstation."""

import re
import socket
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network

import psutil

from agentvm.guardrails.network.reach import Reach
from agentvm.policy.ranges import ALWAYS_LOCAL, merge_ranges
from agentvm.policy.relays import Relays, gateway_files

_AGENT = "agent"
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
    files = gateway_files(relays)
    files["haproxy.cfg"] = _adapt(files["haproxy.cfg"], listeners, nameserver)
    files["guests.map"] = f"0.0.0.0/0 {_AGENT}\n"
    # A gateway's VM keeps secrets and timed grants in these. This gateway has neither.
    return files | dict.fromkeys(re.findall(r'\$\{RUNTIME_DIRECTORY\}/([^"]+)', files["haproxy.cfg"]), "")


def _adapt(text: str, listeners: Mapping[str, Sequence[int]], nameserver: str | None) -> str:
    def bind(frontend: re.Match[str]) -> str:
        addresses = [f"fd@{descriptor}" for descriptor in listeners.get(frontend[1], ())]
        return f"frontend {frontend[1]}\n    bind {','.join(addresses) or f'unix@/tmp/unused-{frontend[1]}'}"

    # The proxy is in the workstation's network, where any user could call a port or an abstract socket. Its /tmp is
    # its own.
    text = re.sub(r"^frontend (\S+)\n    bind :\d+$", bind, text, flags=re.MULTILINE)
    text = text.replace("abns@agentvm-", "unix@/tmp/")
    if exposed := re.findall(r"^\s*bind (?!fd@|unix@/tmp/).*", text, re.MULTILINE):
        raise AssertionError(f"the proxy would listen on the workstation's network: {exposed}")

    upstream = f"nameserver only {nameserver}" if nameserver else "parse-resolv-conf"
    text = text.replace("\nresolvers upstream\n", f"\nresolvers upstream\n    {upstream}\n")
    # A user may be allowed fewer open files than `maxconn` would need.
    text = re.sub("^global$", "global\n    no strict-limits", text, flags=re.MULTILINE)
    for verdict, advice in _ADVICE.items():
        text = re.sub(rf'(?<=\(txn\.advice\) ")[^"]*(?=" if {{ var\(txn\.verdict\) -m str {verdict} }})', advice, text)
    return text.replace("; see agentvm-why", "")


def _attached_networks() -> list[IPv4Network]:
    """Return the networks that this computer is on. They are local even if their addresses are public."""
    addresses = [each for link in psutil.net_if_addrs().values() for each in link if each.family == socket.AF_INET]
    return [IPv4Network(f"{each.address}/{each.netmask or 32}", strict=False) for each in addresses]

"""What the gateway's rendered files let through that the stack does not declare.

The lists are decided whole. Of the proxy's and the filter's configuration, only the lines that vary with the stack
or consult the local ranges are read.
"""

import re
from collections.abc import Iterator, Mapping

from agentvm.policy.proof.claims import local_networks
from agentvm.policy.proof.networks import spans_of
from agentvm.policy.proof.promises import Breach
from agentvm.policy.proof.spans import Spans
from agentvm.policy.proof.words import describe_addresses, example_address
from agentvm.spec import Guest, Stack, names
from agentvm.spec.machine import GATEWAY
from agentvm.spec.slots import API_PORT, Slot

Files = Mapping[str, str]

_PIN = re.compile(r"iifgroup (\d+) ip saddr (\S+) accept")
_MOSH = re.compile(r"udp dport (\d+)-(\d+) dnat ip to (\S+)")
_WORKSTATIONS = re.compile(r"set workstations \{[^}]*elements = \{([^}]*)\}")
_LOCAL_REFUSAL = re.compile(r"(reject|deny\b.*) if \{ var\(txn\.address\) -m ip -f local\.acl \}$", re.MULTILINE)


def relay_breaches(stack: Stack, files: Files) -> list[Breach]:
    return [breach for check in (_addresses, _entries, _callers, _logins) for breach in check(stack, files)]


def _addresses(stack: Stack, files: Files) -> Iterator[Breach]:
    local = spans_of(local_networks(stack), 4)
    if missed := local - spans_of(files["local.acl"].split(), 4):
        yield _relayed(f"local.acl lacks {describe_addresses(missed, 4)}", missed, 443)
    if inside := local & spans_of(files["forges.acl"].split(), 4):
        yield _relayed(f"forges.acl has the local {describe_addresses(inside, 4)}", inside, 22)
    for frontend in re.split(r"^frontend ", files["haproxy.cfg"], flags=re.MULTILINE)[1:]:
        before, dials, _ = frontend.partition(" set-dst ")
        if dials and not _LOCAL_REFUSAL.search(before):
            port = re.search(r"bind :(\d+)", frontend)
            cause = f"the relay `{frontend.split()[0]}` does not refuse what is in local.acl"
            yield _relayed(cause, local, int(port[1]) if port else 443)


def _relayed(cause: str, addresses: Spans, port: int) -> Breach:
    return Breach(GATEWAY, 1, cause, f"a listed name that resolves to {example_address(addresses)}, on tcp/{port}")


def _entries(stack: Stack, files: Files) -> Iterator[Breach]:
    for file in ("exact.acl", "endings.acl", "grants.acl"):
        for entry in files[file].splitlines():
            what, at, owner = entry.rpartition("@")
            guest = stack.guests.get(owner) if at else None
            if guest and _declares(guest, file, what):
                continue
            cause = f"{file} has `{entry}`, which the stack does not declare"
            if file == "grants.acl":
                yield Breach(GATEWAY, 5, cause, f"{owner} > the API relay, on tcp/{API_PORT}")
            elif ":" in what:
                yield Breach(GATEWAY, 1, cause, f"{owner} > {what.replace(':', ' tcp/')}")
            else:
                name = what if file == "exact.acl" else f"unlisted{what or '.example'}"
                yield Breach(GATEWAY, 3, cause, f"{owner} > {name} tcp/443")


def _declares(guest: Guest, file: str, what: str) -> bool:
    if file == "grants.acl":
        return guest.api_key
    if ":" in what:
        return file == "exact.acl" and what in guest.holes
    if guest.egress != "allowlist":
        return guest.egress == "internet"
    if file == "exact.acl":
        return bool(names.covering(guest.allow, what))
    # Without its dot, an ending would let evilexample.org pass for example.org.
    return what.startswith(".") and bool(names.covering(guest.allow, f"*{what}"))


def _callers(stack: Stack, files: Files) -> Iterator[Breach]:
    """The proxy knows a guest by its address, and the filter holds each address to one link."""
    holders: dict[str, str] = {}
    for name, guest in stack.guests.items():
        if (other := holders.setdefault(str(guest.address), name)) != name:
            yield Breach(GATEWAY, 1, f"{other} and {name} share slot {guest.slot}", f"{name} > {other}, on one link")
    for address, _, name in (line.partition(" ") for line in files["guests.map"].splitlines()):
        if holders.get(address) != name:
            yield Breach(GATEWAY, 3, f"guests.map takes {address} for {name}", f"{address} > a name on {name}'s list")
    pins = {(int(number), address) for number, address in _PIN.findall(files["filter.nft"])}
    for number, address in sorted(pins):
        if address != str(Slot(number).guest):
            yield Breach(GATEWAY, 1, f"filter.nft lets slot {number} send as {address}", f"a packet from {address}")
    for name, guest in stack.guests.items():
        if (guest.slot, str(guest.address)) not in pins:
            cause = f"filter.nft does not hold {name}'s address to its link"
            yield Breach(GATEWAY, 1, cause, f"a packet from {guest.address} on another link")


def _logins(stack: Stack, files: Files) -> Iterator[Breach]:
    listed = _WORKSTATIONS.search(files["filter.nft"])
    admitted = spans_of(listed[1].replace(",", " ").split() if listed else ["0.0.0.0/0"], 4)
    if strangers := admitted - spans_of(stack.network.workstations, 4):
        cause = f"filter.nft takes {describe_addresses(strangers, 4)} for a workstation"
        packet = f"{example_address(strangers)} > {stack.network.gateway_address} udp/{Slot(1).mosh[0]}"
        yield Breach(GATEWAY, 2, cause, packet)
    taken, forwards = Spans(), _MOSH.findall(files["filter.nft"])
    if len(forwards) != files["filter.nft"].count(" dnat ip to "):
        yield Breach(GATEWAY, 2, "filter.nft forwards more than Mosh", f"a caller > {stack.network.gateway_address}")
    for first, last, address in forwards:
        ports = Spans.of([(int(first), int(last))])
        if shared := ports & taken:
            cause = f"filter.nft forwards the Mosh ports of {address} to another slot too"
            yield Breach(GATEWAY, 2, cause, f"a workstation > {stack.network.gateway_address} udp/{shared.first}")
        taken |= ports

"""Checks that the gateway's rendered files allow nothing that the stack does not declare.

The proxy's .acl files are checked completely, and its rules for requests by their guest, host and method. Of its
haproxy.cfg and the firewall's filter.nft, only the lines that depend on the stack or use the local ranges are checked.
"""

import re
from collections.abc import Iterator, Mapping

from agentvm.policy.proof.descriptions import describe_addresses, example_ipv4_address
from agentvm.policy.proof.intervals import IntervalSet, address_set
from agentvm.policy.proof.promises import Breach
from agentvm.spec import Guest, Stack, names, registries
from agentvm.spec.machine import GATEWAY
from agentvm.spec.slots import API_PORT, Slot

Files = Mapping[str, str]

_SOURCE_RULE = re.compile(r"iifgroup (\d+) ip saddr (\S+) accept")
_MOSH_FORWARD = re.compile(r"udp dport (\d+)-(\d+) dnat ip to (\S+)")
_WORKSTATIONS = re.compile(r"set workstations \{[^}]*elements = \{([^}]*)\}")
_LOCAL_REFUSAL = re.compile(r"(reject|deny\b.*) if \{ var\(txn\.address\) -m ip -f local\.acl \}$", re.MULTILINE)
_READING_RULE = re.compile(
    r"\^\[\^@\]\+@(\(\?:GET(\|HEAD)?\)@\S+ [a-z]+/[a-z]+/0|\(\?:POST\)@\S+/npm/v1/security/\S+ npm/read/\d+)/-"
)
_BUCKET_RULE = re.compile(r"\^(?P<guest>[a-z0-9-]+)@\(\?:GET\|HEAD\)@(?P<bucket>\S+)\.\*\$ (?P<preset>\w+)/read/0/-")
_TIMED_BUCKET_RULE = re.compile(r"\^\[\^@\]\+@\(\?:GET\|HEAD\)@(?P<bucket>\S+)\.\*\$ (?P<preset>\w+)/read/0/-")
_SERVICE_RULE = re.compile(
    r"\^(?P<guest>[a-z0-9-]+)@[^@]+@(?P<host>[a-z0-9_.-]+)/\S* "
    r"services\.(?P<service>[a-z0-9-]+)/\w+/\d+/(?P<secret>\S+)"
)


def gateway_breaches(stack: Stack, files: Files, local: IntervalSet) -> Iterator[Breach]:
    yield from _check_local_addresses_refused(files, local)
    for check in (_check_proxy_lists, _check_registries, _check_services, _check_guest_addresses, _check_inbound):
        yield from check(stack, files)


def _check_local_addresses_refused(files: Files, local: IntervalSet) -> Iterator[Breach]:
    if missed := local - address_set(files["local.acl"].split(), 4):
        yield _local_relay_breach(f"local.acl lacks {describe_addresses(missed, 4)}", missed, 443)
    if inside := local & address_set(files["forges.acl"].split(), 4):
        yield _local_relay_breach(f"forges.acl has the local {describe_addresses(inside, 4)}", inside, 22)
    for frontend in re.split(r"^frontend ", files["haproxy.cfg"], flags=re.MULTILINE)[1:]:
        before, connects, _ = frontend.partition(" set-dst ")
        if connects and not _LOCAL_REFUSAL.search(before):
            port = re.search(r"bind :(\d+)", frontend)
            cause = f"the relay `{frontend.split()[0]}` does not refuse what is in local.acl"
            yield _local_relay_breach(cause, local, int(port[1]) if port else 443)


def _local_relay_breach(cause: str, addresses: IntervalSet, port: int) -> Breach:
    return Breach(GATEWAY, 1, cause, f"a listed name that resolves to {example_ipv4_address(addresses)}, on tcp/{port}")


def _check_proxy_lists(stack: Stack, files: Files) -> Iterator[Breach]:
    for file in ("exact.acl", "endings.acl", "grants.acl"):
        for entry in files[file].splitlines():
            target, at, owner = entry.rpartition("@")
            guest = stack.guests.get(owner) if at else None
            if guest and (
                _has_key(stack, owner, target) if file == "grants.acl" else _is_declared(guest, file, target)
            ):
                continue
            cause = f"{file} has `{entry}`, which the stack does not declare"
            if file == "grants.acl":
                yield Breach(GATEWAY, 5, cause, f"{owner} > the API relay, on tcp/{API_PORT}")
            elif ":" in target:
                yield Breach(GATEWAY, 1, cause, f"{owner} > {target.replace(':', ' tcp/')}")
            else:
                name = target if file == "exact.acl" else f"unlisted{target or '.example'}"
                yield Breach(GATEWAY, 3, cause, f"{owner} > {name} tcp/443")


def _has_key(stack: Stack, guest: str, grant: str) -> bool:
    return any(grant == f"{provider.name}-api-key" for provider in stack.keys_of(guest))


def _is_declared(guest: Guest, file: str, target: str) -> bool:
    if ":" in target:
        return file == "exact.acl" and target in guest.holes
    if guest.egress != "allowlist":
        return guest.egress == "internet"
    if file == "exact.acl":
        return bool(names.entries_allowing(guest.allow, target))
    # The proxy matches endings.acl by suffix, so without a leading dot, example.org would allow evilexample.org.
    return target.startswith(".") and bool(names.entries_allowing(guest.allow, f"*{target}"))


def _check_registries(stack: Stack, files: Files) -> Iterator[Breach]:
    guarded = {line.partition(" ")[0] for line in files["registries.map"].splitlines()}
    for preset in registries.by_preset():
        for host in sorted(set(names.presets()[preset]) - guarded):
            yield Breach(GATEWAY, 9, f"registries.map lacks {host}", f"PUT https://{host}/")
    for entry in files["uploads.acl"].splitlines():
        host, _, owner = entry.rpartition("@")
        if owner not in stack.guests or not names.entries_allowing(stack.guests[owner].upload, host):
            cause = f"uploads.acl has `{entry}`, which the stack does not declare"
            yield Breach(GATEWAY, 9, cause, f"{owner} > PUT https://{host}/")
    for line in files["registry-rules.map"].splitlines():
        if not _READING_RULE.fullmatch(line):
            yield Breach(GATEWAY, 9, f"registry-rules.map has `{line}`, which may write", "a request that it matches")
    for line in files["bucket-rules.map"].splitlines():
        found = _TIMED_BUCKET_RULE.fullmatch(line.replace("\\", ""))
        registry = registries.by_preset().get(found["preset"]) if found else None
        if not (found and registry and registry.bucket == found["bucket"]):
            cause = f"bucket-rules.map has `{line}`, which does more than read a registry's bucket"
            yield Breach(GATEWAY, 9, cause, "a request that it matches")


def _check_services(stack: Stack, files: Files) -> Iterator[Breach]:
    """Check that each rule which adds a secret is for one guest, and for a service of that guest's and its host."""
    for line in files["service-rules.map"].splitlines():
        if _reads_declared_bucket(stack, line):
            continue
        found = _SERVICE_RULE.fullmatch(line.replace("\\", ""))
        guest = stack.guests.get(found["guest"]) if found else None
        service = stack.services[found["service"]] if found and guest and found["service"] in guest.services else None
        if not (found and service and found["host"] in service.hosts and found["secret"] == service.secret):
            cause = f"service-rules.map has `{line}`, which the stack does not declare"
            yield Breach(GATEWAY, 5, cause, "a request that it matches")


def _reads_declared_bucket(stack: Stack, line: str) -> bool:
    if not (found := _BUCKET_RULE.fullmatch(line.replace("\\", ""))):
        return False
    guest, registry = stack.guests.get(found["guest"]), registries.by_preset().get(found["preset"])
    if not (guest and registry and registry.bucket == found["bucket"]):
        return False
    return any(_is_declared(guest, "exact.acl", host) for host in registry.hosts)


def _check_guest_addresses(stack: Stack, files: Files) -> Iterator[Breach]:
    """Check that each address belongs to one guest and one link, because the proxy identifies guests by address."""
    guest_by_address: dict[str, str] = {}
    for name, guest in stack.guests.items():
        if (other := guest_by_address.setdefault(str(guest.address), name)) != name:
            yield Breach(GATEWAY, 1, f"{other} and {name} share slot {guest.slot}", f"{name} > {other}, on one link")
    for address, _, name in (line.partition(" ") for line in files["guests.map"].splitlines()):
        if guest_by_address.get(address) != name:
            yield Breach(GATEWAY, 3, f"guests.map takes {address} for {name}", f"{address} > a name on {name}'s list")
    allowed_sources = {(int(number), address) for number, address in _SOURCE_RULE.findall(files["filter.nft"])}
    for number, address in sorted(allowed_sources):
        if address != str(Slot(number).guest):
            yield Breach(GATEWAY, 1, f"filter.nft lets slot {number} send as {address}", f"a packet from {address}")
    for name, guest in stack.guests.items():
        if (guest.slot, str(guest.address)) not in allowed_sources:
            cause = f"filter.nft does not restrict {name}'s address to its link"
            yield Breach(GATEWAY, 1, cause, f"a packet from {guest.address} on another link")


def _check_inbound(stack: Stack, files: Files) -> Iterator[Breach]:
    listed = _WORKSTATIONS.search(files["filter.nft"])
    admitted = address_set(listed[1].replace(",", " ").split() if listed else ["0.0.0.0/0"], 4)
    if undeclared := admitted - address_set(stack.network.workstations, 4):
        cause = f"filter.nft takes {describe_addresses(undeclared, 4)} for a workstation"
        packet = f"{example_ipv4_address(undeclared)} > {stack.network.gateway_address} udp/{Slot(1).mosh[0]}"
        yield Breach(GATEWAY, 2, cause, packet)
    taken, forwards = IntervalSet(), _MOSH_FORWARD.findall(files["filter.nft"])
    if len(forwards) != files["filter.nft"].count(" dnat ip to "):
        yield Breach(GATEWAY, 2, "filter.nft forwards more than Mosh", f"a caller > {stack.network.gateway_address}")
    for first, last, address in forwards:
        ports = IntervalSet.from_pairs([(int(first), int(last))])
        if shared := ports & taken:
            cause = f"filter.nft forwards the Mosh ports of {address} to another slot too"
            yield Breach(GATEWAY, 2, cause, f"a workstation > {stack.network.gateway_address} udp/{shared.first}")
        taken |= ports

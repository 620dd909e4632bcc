"""Checks that the guests will have a bridge and free addresses, and that this computer can reach them.

An address counts as taken if its port 22 answers, so a silent device is missed.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

from agentvm.errors import UnreachableError
from agentvm.finding import Finding
from agentvm.hosts.proxmox import route
from agentvm.hosts.proxmox.bridges import Bridges, carries_vlan
from agentvm.hosts.proxmox.doctor.context import Context
from agentvm.hosts.proxmox.jump import Jump
from agentvm.hosts.proxmox.node import declared_addresses
from agentvm.hosts.proxmox.route import Route
from agentvm.hosts.proxmox.survey import address_on
from agentvm.spec import lasting_machines


def check_bridge(context: Context) -> Iterator[Finding]:
    network, node = context.stack.network, context.host.node
    name, page = network.bridge, f"{node} > System > Network"
    bridges = context.cluster.bridges
    if not (entry := bridges.get(name)):
        fix = f"set network.bridge to {' or '.join(sorted(bridges)) or 'one that exists'}"
        yield Finding("bridge", "problem", f"{node} has no bridge {name}", fix)
    elif entry["type"] == "bridge" and not entry.get("active"):
        yield Finding("bridge", "problem", f"{name} is not up", f"tick Autostart under {page}, and apply it")
    elif network.vlan and entry["type"] == "bridge" and not entry.get("bridge_vlan_aware"):
        fix = f"tick `VLAN aware` on {name} under {page}, and apply it"
        yield Finding("bridge", "problem", f"{name} is not VLAN-aware", fix)
    elif network.vlan and not carries_vlan(entry, network.vlan):
        fix = f"add it to the VLAN IDs of {name} under {page}, and apply it"
        yield Finding("bridge", "problem", f"{name} does not carry VLAN {network.vlan}", fix)
    elif not network.vlan and (address := address_on(entry)) and address.network != network.subnet:
        detail = f"the node is {address} on {name}, which is not the stack's {network.subnet}"
        yield Finding("bridge", "warning", detail, "check network.subnet and network.router")
    else:
        yield Finding("bridge", "ok", name + (f" carries VLAN {network.vlan}" if network.vlan else " is up"))
    if context.cluster.network_is_pending:
        detail = f"{node} has network edits that are not applied, and they were read as if they were"
        yield Finding("bridge", "warning", detail, f"apply or revert them under {page}")


def check_links(context: Context) -> Iterator[Finding]:
    """Check the bridge between the gateway and its guests. If this raises, `doctor` shows the error as a finding."""
    if not context.stack.network.isolated:
        return
    name, bridges = context.stack.network.inner_bridge, Bridges(context.node)
    bridges.require_isolated(name)
    if not bridges.has_own(name):
        bridges.refuse_pending_edits()
        yield Finding("links", "ok", f"`up` will add the bridge {name}, with no port, and reload the network once")
    else:
        yield Finding("links", "ok", f"{name} joins only the gateway and its guests")


def check_addresses(context: Context) -> Iterator[Finding]:
    declared = declared_addresses(context.stack)
    fix = "choose a free address, outside the router's DHCP range"

    holders = context.cluster.address_holders()
    findings = [
        Finding("addresses", "problem", f"{address} ({key}) is in use by {holders[address]}", fix)
        for address, key in declared.items()
        if address in holders
    ]
    for address, answer in _probe_addresses(context, [each for each in declared if each not in holders]).items():
        detail = f"something at {address} ({declared[address]}) {answer} SSH connections"
        # A refused connection does not prove that the address is taken, since a router on the way may refuse it.
        findings.append(Finding("addresses", "problem" if answer == "accepts" else "warning", detail, fix))
    yield from findings or [Finding("addresses", "ok", f"nothing else is seen at {', '.join(map(str, declared))}")]


def check_workstation(context: Context) -> Iterator[Finding]:
    network = context.stack.network
    if network.jump:
        yield _check_jump_host(Jump(network.jump), context)
        return
    if route.is_tunnel(context.host.endpoint):
        return
    if not (own := route.own_address(context.stack.template.address)):
        fix = "join that network, or its VPN: agentvm sets guests up over SSH"
        yield Finding("workstation", "warning", f"this computer has no route to {network.subnet}", fix)
    elif any(own in entry for entry in network.workstations):
        yield Finding("workstation", "ok", f"the guests will let {own} in")
    else:
        # Outside the guests' subnet, only warn: NAT may turn this computer's address into one in network.workstations.
        yield Finding(
            "workstation",
            "problem" if own in network.subnet else "warning",
            f"this computer is {own}, which the guests will not let in",
            "run `agentvm workstation add`, which puts it in network.workstations, and have the router reserve it",
        )


def _check_jump_host(jump: Jump, context: Context) -> Finding:
    stack, network = context.stack, context.stack.network
    try:
        jump.reaches(lasting_machines(stack)[0].address if stack.guests else stack.template.address)
    except UnreachableError as error:
        return Finding("workstation", "problem", error.cause, error.fix)
    if not jump.address or jump.address not in network.subnet:
        detail = f"the jump host {jump} lets this computer in; network.workstations must have its address"
        return Finding("workstation", "ok", detail)
    if Route(network).is_workstation(jump.address):
        return Finding("workstation", "ok", f"the guests will let the jump host {jump} in")
    detail = f"the jump host is {jump.address}, which the guests will not let in"
    return Finding("workstation", "problem", detail, "run `agentvm workstation add`")


def _probe_addresses(context: Context, candidates: list[IPv4Address]) -> dict[IPv4Address, str]:
    """Probe the SSH port at each address that this stack's VMs do not have. Return the answers, by address."""
    cluster = context.cluster
    if route.is_tunnel(context.host.endpoint) or context.stack.network.jump:
        return {}
    # Skip the addresses of the stack's VMs, even those listed as stopped: the listing lags by seconds.
    own = {address for vmid in cluster.own_guests for address in cluster.addresses_of(vmid)}
    vacant = [address for address in candidates if address not in own]
    with ThreadPoolExecutor(max(len(vacant), 1)) as pool:
        answers = zip(vacant, pool.map(route.probe_port, vacant), strict=True)
    return {address: answer for address, answer in answers if answer}

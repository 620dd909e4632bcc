"""What the firewall commands are given: files, a stack or a node."""

import json
import os
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING

from agentvm.cli import typed
from agentvm.errors import InputError
from agentvm.policy import Ranges, rendering
from agentvm.policy.evaluator import FILTERED_NIC, Packet, read_packet
from agentvm.policy.proof.networks import Network
from agentvm.policy.ranges import local_ranges
from agentvm.project import Project, forges
from agentvm.spec import Machine, ProxmoxHostSpec, Stack, values

if TYPE_CHECKING:
    from agentvm.hosts.proxmox.audit import NodeAudit

MIB = 1 << 20
LARGEST_FW = MIB  # Proxmox's cluster file system holds no larger file.
LARGEST_PACKETS = 16 * MIB


def read_machine(stack_name: str | None, name: str | None) -> tuple[Stack, Ranges, Machine]:
    """The machine that is named or the only guest, with its stack and the forge ranges. No host is asked."""
    files = Project.locate().stack(stack_name)
    stack = files.load()
    machines = rendering.machines(stack)
    fix = f"name one of: {', '.join(machines)}"
    if not name and len(stack.guests) != 1:
        raise InputError(f"the stack has {'several' if stack.guests else 'no'} guests", fix)
    if (name := name or next(iter(stack.guests))) not in machines:
        raise InputError(f"there is no guest {values.shown(name)}", fix)
    return stack, forges.load(files.project), machines[name]


def read_ranges(texts: list[str] | None) -> list[Network]:
    try:
        return [ip_network(text) for text in texts or ()]
    except ValueError as error:
        raise InputError(f"--local: {error}", "write a network such as 203.0.113.0/24") from None


def audit_live(
    stack_name: str | None, endpoint: str | None, node: str | None, ca_file: Path | None, local: list[Network]
) -> "NodeAudit":
    """The node at the endpoint, else the stack's."""
    from agentvm.engine.cli import TOKEN_VARIABLE
    from agentvm.hosts.proxmox import ProxmoxHost, ca, destinations
    from agentvm.hosts.proxmox.api import Api
    from agentvm.hosts.proxmox.audit import audit_node

    if endpoint:
        if not (token := os.environ.get(TOKEN_VARIABLE)):
            raise InputError("there is no API token for Proxmox", f"set {TOKEN_VARIABLE}; PVEAuditor on / is enough")
        if ca_file and not ca_file.is_file():
            raise InputError(f"--ca-file: {ca_file} is not a file", "give a copy of /etc/pve/pve-root-ca.pem")
        endpoint = str(typed.value("--endpoint", values.Endpoint, endpoint))
        destinations.require_cluster(token, endpoint, ca.read(ca_file) if ca_file else None)
        return audit_node(Api(endpoint, token, ca_file), node, local)

    fix = "pass --endpoint https://ADDRESS:8006, or --cluster FILE and --guest FILE"
    if ca_file:
        raise InputError("--ca-file goes with --endpoint", fix)
    try:
        Project.locate()
    except InputError:
        raise InputError("there is nothing to audit: no files, no endpoint and no project", fix) from None
    files = Project.find().stack(stack_name)
    stack = files.load()
    if not isinstance(stack.host, ProxmoxHostSpec):
        raise InputError(f"the stack {files.name!r} is not on Proxmox", fix)
    return audit_node(ProxmoxHost(files, stack.host).api, node or stack.host.node, [*local, *local_ranges(stack)])


def read_texts(cluster: Path | None, guest: Path | None) -> tuple[bytes, bytes]:
    return (
        _read("--cluster", cluster, LARGEST_FW, "a copy of /etc/pve/firewall/cluster.fw"),
        _read("--guest", guest, LARGEST_FW, "a copy of /etc/pve/firewall/VMID.fw"),
    )


def _read(option: str, path: Path | None, limit: int, what: str) -> bytes:
    """As bytes, since a line end or a BOM changes what Proxmox does."""
    fix = f"give {option} {what}"
    if path is None:
        raise InputError(f"{option} is missing", fix)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{option}: cannot read {path}: {error.strerror}", fix) from None
    if len(content) > limit:
        raise InputError(f"{option}: {path} is larger than {limit // MIB} MiB", fix)
    return content


def read_nics(net0: str | None, others: list[str] | None) -> dict[str, str]:
    nics = {} if net0 is None else {"net0": net0}
    for name, _, value in (other.partition("=") for other in others or ()):
        if name in nics:
            raise InputError(f"--nic: {name} is given twice", "give each NIC once")
        nics[name] = value
    return nics or {"net0": FILTERED_NIC}


def read_packets(path: Path | None, nics: list[str]) -> list[tuple[str, Packet]]:
    what = "a file with a JSON list of packets"
    try:
        values = json.loads(_read("--packets", path, LARGEST_PACKETS, what))
    except (ValueError, RecursionError) as error:
        raise InputError(f"--packets: {path} is not JSON: {error}", f"give --packets {what}") from None
    if not isinstance(values, list):
        raise InputError(f"--packets: {path} is not a list", f"give --packets {what}")

    packets = []
    for number, value in enumerate(values, 1):
        try:
            packet = read_packet(value)
            if (nic := value.get("nic", nics[0])) not in nics:
                raise InputError("`nic` is none of the NICs given", "add it with --nic netN=STRING")
        except InputError as error:
            raise InputError(f"{path}: packet {number}: {error.cause}", error.fix) from None
        packets.append((nic, packet))
    return packets

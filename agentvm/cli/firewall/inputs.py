"""Reading the inputs of the firewall commands: .fw files, NICs, packets, or a machine of a stack."""

import json
import os
from collections.abc import Sequence
from ipaddress import ip_network
from pathlib import Path

from agentvm.errors import InputError
from agentvm.policy import Ranges, rendering
from agentvm.policy.evaluator import FILTERED_NIC, Packet, read_packet
from agentvm.policy.proof.intervals import NetworkLike
from agentvm.project import Project, forges
from agentvm.spec import Machine, Stack, values

_MIB = 1 << 20
_MAX_FW_BYTES = _MIB  # Proxmox's cluster file system holds no larger file.
_MAX_PACKETS_BYTES = 16 * _MIB


def read_machine(stack_name: str | None, name: str | None) -> tuple[Stack, Ranges, Machine]:
    """Return the stack, the git forges' IP ranges, and the named machine (default: the only guest), all offline."""
    files = Project.locate().stack(stack_name)
    stack = files.load()
    machines = rendering.machines(stack)
    fix = f"name one of: {', '.join(machines)}"
    if not name and len(stack.guests) != 1:
        raise InputError(f"the stack has {'several' if stack.guests else 'no'} guests", fix)
    if (name := name or next(iter(stack.guests))) not in machines:
        raise InputError(f"there is no guest {values.quote(name)}", fix)
    return stack, forges.load(files.project), machines[name]


def read_ranges(texts: list[str] | None) -> list[NetworkLike]:
    try:
        return [ip_network(text) for text in texts or ()]
    except ValueError as error:
        raise InputError(f"--local: {error}", "write a network such as 203.0.113.0/24") from None


def cluster_file_beside(guest: Path | None) -> Path | None:
    """Return the cluster.fw in the same directory as a VM's file, as on a node, or None if there is none."""
    beside = guest and guest.parent / "cluster.fw"
    return beside if beside and beside != guest and os.access(beside, os.F_OK) else None


def read_fw_files(cluster: Path | None, guest: Path | None) -> tuple[bytes, bytes]:
    return (
        _read_file("--cluster", cluster, _MAX_FW_BYTES, "a copy of /etc/pve/firewall/cluster.fw"),
        _read_file("--guest", guest, _MAX_FW_BYTES, "a copy of /etc/pve/firewall/VMID.fw"),
    )


def _read_file(option: str, path: Path | None, limit: int, what: str) -> bytes:
    """Return the file that an option names, as bytes, since line endings or a BOM change how Proxmox reads it."""
    fix = f"give {option} {what}"
    if path is None:
        raise InputError(f"{option} is missing", fix)
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{option}: cannot read {path}: {error.strerror}", fix) from None
    if len(content) > limit:
        raise InputError(f"{option}: {path} is larger than {limit // _MIB} MiB", fix)
    return content


def read_nics(net0: str | None, others: list[str] | None) -> dict[str, str]:
    nics = {} if net0 is None else {"net0": net0}
    for name, _, value in (other.partition("=") for other in others or ()):
        if name in nics:
            raise InputError(f"--nic: {name} is given twice", "give each NIC once")
        nics[name] = value
    return nics or {"net0": FILTERED_NIC}


def read_packets(path: Path | None, nics: list[str]) -> list[tuple[str, Packet]]:
    """Return each packet in the JSON file, with the name of the NIC that it passes through."""
    what = "a file with a JSON list of packets"
    try:
        entries = json.loads(_read_file("--packets", path, _MAX_PACKETS_BYTES, what))
    except (ValueError, RecursionError) as error:
        raise InputError(f"--packets: {path} is not JSON: {error}", f"give --packets {what}") from None
    if not isinstance(entries, list):
        raise InputError(f"--packets: {path} is not a list", f"give --packets {what}")

    packets = []
    for number, value in enumerate(entries, 1):
        try:
            packet = read_packet(value)
            if (nic := value.get("nic", nics[0])) not in nics:
                raise InputError("`nic` is none of the NICs given", "add it with --nic netN=STRING")
        except InputError as error:
            raise InputError(f"{path}: packet {number}: {error.cause}", error.fix) from None
        packets.append((nic, packet))
    return packets


def split_question(words: Sequence[str]) -> tuple[str | None, str | None, str]:
    """Return the guest, the method and the target of `firewall explain`. A guest's name has no capital letter."""
    if not words:
        raise InputError("there is nothing to explain", "add an address and a port, such as 192.168.1.10:8006")
    *before, target = words
    method = before.pop().upper() if before and (len(before) > 1 or before[-1].isupper()) else None
    if len(before) > 1:
        raise InputError("there are too many arguments", "write [GUEST] [METHOD] TARGET, and quote a URL with spaces")
    return before[0] if before else None, method, target

"""firewall explain, firewall audit."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import JsonOption, print_json
from agentvm.errors import FailedError, InputError
from agentvm.text import printable

if TYPE_CHECKING:
    from agentvm.policy.compiler import Decision, Line, Packet
    from agentvm.policy.proof import Finding

app = typer.Typer()
firewall = typer.Typer(help="Question and audit a Proxmox firewall.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(firewall, name="firewall")

MIB = 1 << 20
LARGEST_FW = MIB  # Proxmox's cluster file system holds no larger file.
LARGEST_PACKETS = 16 * MIB

ClusterOption = Annotated[Path | None, typer.Option("--cluster", metavar="FILE", help="The datacenter's cluster.fw.")]
GuestOption = Annotated[Path | None, typer.Option("--guest", metavar="FILE", help="The guest's VMID.fw.")]
Net0Option = Annotated[
    str | None,
    typer.Option(metavar="STRING", help="The NIC, as `qm config` prints it. Default: one with firewall=1."),
]
NicOption = Annotated[list[str] | None, typer.Option("--nic", metavar="netN=STRING", help="A further NIC.")]


@firewall.command()
def explain(
    cluster: ClusterOption = None,
    guest_file: GuestOption = None,
    net0: Net0Option = None,
    nic: NicOption = None,
    packets: Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON list of packets.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what Proxmox does with each packet, and which line decides. Offline."""
    from agentvm.policy.compiler import compile_firewall, evaluate

    nics = compile_firewall(*_texts(cluster, guest_file), _nics(net0, nic)).nics
    decided = [(packet, evaluate(nics[name], packet)) for name, packet in _packets(packets, list(nics))]
    if as_json:
        print_json([decision_json(*each) for each in decided])
    else:
        for each in decided:
            print_decision(*each)


@firewall.command()
def audit(
    cluster: ClusterOption = None,
    guest_file: GuestOption = None,
    net0: Net0Option = None,
    nic: NicOption = None,
    local: Annotated[list[str] | None, typer.Option(metavar="CIDR", help="A public range that is yours.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the holes in a guest's firewall, and the lines that Proxmox skips. Changes nothing."""
    from ipaddress import ip_network

    from agentvm.policy import proof

    try:
        ranges = [ip_network(each) for each in local or ()]
    except ValueError as error:
        raise InputError(f"--local: {error}", "write a network such as 203.0.113.0/24") from None
    report = proof.audit(*_texts(cluster, guest_file), _nics(net0, nic), local=ranges)
    if as_json:
        print_json({"findings": [f.as_json() for f in report.findings], "notes": [n.as_json() for n in report.notes]})
    else:
        for finding in report.findings:
            print_finding(finding)
        for note in report.notes:
            print_finding(note, "note: ")
        count = len(report.findings)
        print(f"{count or 'No'} finding{'' if count == 1 else 's'}.")
    if report.findings:
        raise typer.Exit(FailedError.exit_status)


def decision_json(packet: "Packet", decision: "Decision") -> dict[str, object]:
    line = decision.line
    where = (line.file, line.number, line.text) if line else (None, None, None)
    place = dict(zip(("file", "line", "text"), where, strict=True))
    return {"verdict": decision.verdict, **place, "reason": decision.reason, "packet": packet.as_json()}


def print_decision(packet: "Packet", decision: "Decision") -> None:
    where = [_cited(decision.line)] if decision.line else []
    print(printable("\n    ".join([f"{decision.verdict} {packet}", *where, decision.reason])))


def print_finding(finding: "Finding", label: str = "") -> None:
    example = f"example: {finding.packet} on {finding.nic}: {finding.verdict}"
    lines = (f"{label}{finding.message} [{finding.kind}]", _cited(finding.line), example, f"fix: {finding.fix}")
    print(printable("\n    ".join(lines)), end="\n\n")


def _cited(line: "Line") -> str:
    return f"{line}: {line.text[:200]}".rstrip()


def _texts(cluster: Path | None, guest: Path | None) -> tuple[bytes, bytes]:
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


def _nics(net0: str | None, others: list[str] | None) -> dict[str, str]:
    from agentvm.policy.compiler import FILTERED_NIC

    nics = {} if net0 is None else {"net0": net0}
    for name, _, value in (other.partition("=") for other in others or ()):
        if name in nics:
            raise InputError(f"--nic: {name} is given twice", "give each NIC once")
        nics[name] = value
    return nics or {"net0": FILTERED_NIC}


def _packets(path: Path | None, nics: list[str]) -> list[tuple[str, "Packet"]]:
    from agentvm.policy.compiler import read_packet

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

from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import GuestsArgument, JsonOption, StackOption
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError, InputError, UnreachableError

group = typer.Typer(help="Read, question and review a firewall.", no_args_is_help=True, rich_markup_mode=None)

MachineArgument = Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Or `gateway`, or `builder`.")]
ClusterOption = Annotated[Path | None, typer.Option("--cluster", metavar="FILE", help="The datacenter's cluster.fw.")]
GuestFileOption = Annotated[Path | None, typer.Option("--guest", metavar="FILE", help="The guest's VMID.fw.")]
Net0Option = Annotated[
    str | None, typer.Option(metavar="STRING", help="The NIC, as `qm config` prints it. Default: one with firewall=1.")
]
NicOption = Annotated[list[str] | None, typer.Option("--nic", metavar="netN=STRING", help="A further NIC.")]


@group.command()
def render(guest: MachineArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print a machine's .fw file. Offline."""
    from agentvm.cli.firewall.inputs import read_machine
    from agentvm.policy import fw, rendering

    spec, forges, machine = read_machine(stack, guest)
    text = fw.render(rendering.rules_of(spec, machine.name, forges))
    if as_json:
        print_json({"name": machine.name, "text": text})
    else:
        print(text, end="")


@group.command("explain")
def explain_connection(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[GUEST] [METHOD] TARGET", help="The target is ADDRESS:PORT, NAME[:PORT] or a URL."),
    ] = None,
    udp: Annotated[bool, typer.Option("--udp", help="Default: TCP.")] = False,
    inbound: Annotated[bool, typer.Option("--inbound", help="ADDRESS calls the guest's PORT.")] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
    guest_file: GuestFileOption = None,
    net0: Net0Option = None,
    nic: NicOption = None,
    packets: Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON list of packets.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what becomes of a connection or a request, and which line decides, for a guest or for files. Offline."""
    from agentvm.cli.firewall import inputs, output
    from agentvm.policy.evaluator import compile_firewall, evaluate
    from agentvm.policy.explain import ConnectionQuery, deciding_hop, explain

    if any((cluster, guest_file, net0 is not None, nic, packets)):
        if words or udp or inbound:
            raise InputError("a question about a guest is mixed with files", "put the packet in --packets FILE")
        nics = compile_firewall(*inputs.read_fw_files(cluster, guest_file), inputs.read_nics(net0, nic)).nics
        nic_packets = inputs.read_packets(packets, list(nics))
        decisions = [(packet, evaluate(nics[name], packet)) for name, packet in nic_packets]
        if as_json:
            print_json([output.decision_json(*each) for each in decisions])
        else:
            for packet, decision in decisions:
                output.print_decision(str(packet), decision)
        return

    guest, method, target = inputs.split_question(words or [])
    question = ConnectionQuery.parse(target, method, udp=udp, inbound=inbound)
    spec, forges, machine = inputs.read_machine(stack, guest)
    hops = explain(spec, forges, machine, question)
    if as_json:
        print_json(output.hops_json(hops))
    else:
        output.print_decision(question.about(machine.name), deciding_hop(hops).decision)


@group.command("outlets")
def list_outlets(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """List each place to which a guest can send data that somebody else can read, and why. Offline."""
    from dataclasses import asdict

    from agentvm.policy.outlets import CAVEAT, outlets, setup_outlets
    from agentvm.project import Project, history
    from agentvm.spec.messages import bad_choice_error

    facts = history.current(Project.locate().stack(stack)).facts()
    if guest and guest not in facts.guests:
        raise bad_choice_error("GUEST", guest, list(facts.guests))
    guests = [guest] if guest else list(facts.guests)
    found = [outlet for name in guests for outlet in (*outlets(facts, name), *setup_outlets(facts, name))]
    if as_json:
        print_json({"outlets": list(map(asdict, found))})
        return
    if found:
        print_table(("guest", "to", "why"), [(each.guest, each.to, each.why) for each in found])
    print(f"\n{CAVEAT}" if found else f"There is no outlet. {CAVEAT}")


@group.command()
def audit(
    file: Annotated[Path | None, typer.Argument(metavar="[VMID.fw]", help="The same as --guest.")] = None,
    cluster: ClusterOption = None,
    guest_file: GuestFileOption = None,
    net0: Net0Option = None,
    nic: NicOption = None,
    stack: StackOption = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="A node to audit, with no stack.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the stack's, or the endpoint's.")] = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The endpoint's CA.")] = None,
    local: Annotated[list[str] | None, typer.Option(metavar="CIDR", help="A public range that is yours.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what a Proxmox VM's firewall leaves open, by which line, and the line that would close it. Changes nothing.

    Give it a VM's file from /etc/pve/firewall, or --endpoint for every VM on a node. It needs no agentvm project.
    """
    from agentvm.cli.firewall import audit_output, inputs
    from agentvm.policy import proof

    ranges = inputs.read_ranges(local)
    if file and guest_file:
        raise InputError("both a file and --guest are given", "name the VM's file once")
    if any((cluster, guest_file := file or guest_file, net0 is not None, nic)):
        if endpoint or node or ca_file:
            raise InputError("both files and a node are given", "pass either the files or the node")
        cluster = cluster or inputs.cluster_file_beside(guest_file)
        report = proof.audit(*inputs.read_fw_files(cluster, guest_file), inputs.read_nics(net0, nic), local=ranges)
        caveats = [audit_output.ASSUMED_NIC] if net0 is None and not nic else []
        if as_json:
            print_json(audit_output.report_json(report, caveats))
        else:
            audit_output.print_files(report, audit_output.FileNames(str(cluster), str(guest_file)), caveats)
        raise typer.Exit(FailedError.exit_status if report.findings else 0)

    from agentvm.operations.audit import audit_live

    node_audit = audit_live(stack, endpoint, node, ca_file, ranges)
    if as_json:
        print_json(audit_output.node_json(node_audit))
    else:
        audit_output.print_node(node_audit)
    if node_audit.faults or any(vm.report.findings for vm in node_audit.vms):
        raise typer.Exit(FailedError.exit_status)
    if unread := [str(vm.id) for vm in node_audit.vms if vm.unread]:
        raise UnreachableError(f"VM {', '.join(unread)} could not be audited", "audit its files, with --guest FILE")


@group.command()
def diff(
    revision: Annotated[str, typer.Argument(metavar="REV", help="A git revision, such as origin/main.")],
    stack: StackOption = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Say what reach each guest has gained or lost since a revision. Needs no host and no secret."""
    from agentvm.cli.firewall import output
    from agentvm.policy.diff import changes
    from agentvm.project import Project, history

    if markdown and as_json:
        raise InputError("--markdown and --json are both given", "choose one of the two")
    files = Project.locate().stack(stack)
    old = history.at_revision(files, revision)
    changed = changes(old.facts() if old else None, history.current(files).facts())
    if as_json:
        print_json({"stack": files.name, "since": revision, "changes": [each.as_json() for each in changed]})
    elif markdown:
        output.print_markdown(changed, files.name, revision)
    else:
        output.print_changes(changed, revision)

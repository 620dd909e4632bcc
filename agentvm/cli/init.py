import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import CaFileOption, StackOption
from agentvm.errors import InputError, UnreachableError

if TYPE_CHECKING:
    from agentvm.operations.init import InitOptions


class HostKind(StrEnum):
    LOCAL = "local"
    PROXMOX = "proxmox"


def command(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    host: Annotated[
        HostKind | None,
        typer.Option(case_sensitive=False, help="Where the guests run. Default: local, or proxmox given its options."),
    ] = None,
    stack: StackOption = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Proxmox's web interface.")] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="SHA256", help="Accept the node's certificate if it has this fingerprint.")
    ] = None,
    ca_file: CaFileOption = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one at the endpoint.")] = None,
    all_nodes: Annotated[
        bool, typer.Option("--all-nodes", help="Write a stack for each node of the cluster that has none.")
    ] = False,
    workstation: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Who may reach guests. Default: this computer.")
    ] = None,
    bridge: Annotated[str | None, typer.Option(metavar="NAME", help="The bridge or vnet for the gateway.")] = None,
    vlan: Annotated[str | None, typer.Option(metavar="TAG", help="Its VLAN on that bridge, or `none`.")] = None,
    subnet: Annotated[str | None, typer.Option(metavar="CIDR", help="The network there.")] = None,
    router: Annotated[str | None, typer.Option(metavar="ADDRESS", help="That network's router.")] = None,
    gateway_address: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: a free one, in a private subnet only.")
    ] = None,
    template_address: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The builder's. Default: as for the gateway.")
    ] = None,
    jump: Annotated[
        str | None, typer.Option(metavar="[USER@]HOST", help="An SSH host to reach that network through, or `none`.")
    ] = None,
    disks: Annotated[str | None, typer.Option(metavar="STORAGE", help="For the guests' disks.")] = None,
    files: Annotated[str | None, typer.Option(metavar="STORAGE", help="For the cloud image and seed ISOs.")] = None,
    enable_firewall: Annotated[
        bool | None,
        typer.Option("--enable-firewall/--no-enable-firewall", help="Let `up` turn the datacenter firewall on."),
    ] = None,
    print_token_commands: Annotated[
        bool, typer.Option("--print-token-commands", help="Print the `pveum` lines that make a token, and stop.")
    ] = False,
) -> None:
    """Make a project, or add a stack to one.

    Proxmox's API token is read from PROXMOX_VE_API_TOKEN. Otherwise it is asked for, or read from standard
    input, and kept as a Pulumi secret. What the node does not show is asked for too, and each question has an
    option that answers it.
    """
    from agentvm.project import scaffold

    if print_token_commands:
        from agentvm.hosts.proxmox.access import privileges

        print(*privileges.token_commands(), sep="\n")
        return

    answers = {
        "--workstation": ",".join(workstation) if workstation else None,
        "--bridge": bridge,
        "--vlan": vlan,
        "--subnet": subnet,
        "--router": router,
        "--gateway-address": gateway_address,
        "--template-address": template_address,
        "--jump": jump,
        "--disks": disks,
        "--files": files,
    }
    for_proxmox = any((endpoint, fingerprint, ca_file, node, all_nodes, *answers.values(), enable_firewall is not None))
    if host is HostKind.LOCAL and for_proxmox:
        raise InputError("those options are for a Proxmox host", "leave them out, or pass --host proxmox")
    host = host or (HostKind.PROXMOX if for_proxmox else HostKind.LOCAL)
    if host is HostKind.LOCAL and sys.platform != "linux":
        raise InputError("the local host needs Linux", "use a Proxmox host: `agentvm init --host proxmox`")
    if all_nodes:
        for_one = {"--stack": stack, "--node": node, "--gateway-address": gateway_address}
        for flag in [flag for flag, value in (for_one | {"--template-address": template_address}).items() if value]:
            raise InputError(f"{flag}: is for one stack, and --all-nodes writes one for each node", "leave one out")
        from agentvm.operations import init

        _init_all_nodes(directory, init.InitOptions(endpoint, fingerprint, ca_file, None, enable_firewall, answers))
        return
    new_stack = scaffold.new_stack(directory, stack or host.value)
    if host is HostKind.LOCAL:
        scaffold.create(new_stack, scaffold.LOCAL_STACK)
        print(f"Wrote {new_stack.file}. Next, in {new_stack.project.root}: agentvm up")
        return

    from agentvm.operations import init

    init.create_proxmox_stack(
        new_stack, init.InitOptions(endpoint, fingerprint, ca_file, node, enable_firewall, answers)
    )
    stack_flag = f" --stack {new_stack.name}" if len(new_stack.project.stack_names()) > 1 else ""
    print(f"Wrote {new_stack.file}. Check its addresses against your router's DHCP range.")
    print(f"Next, in {new_stack.project.root}: agentvm doctor{stack_flag}, then agentvm up{stack_flag}")


def _init_all_nodes(directory: Path, options: "InitOptions") -> None:
    from agentvm.operations import init_nodes
    from agentvm.project import Project

    result = init_nodes.create_stacks(project := Project(directory.resolve()), options)
    if result.written:
        print(f"\nWrote the stacks {', '.join(each.name for each in result.written)}. They share {result.shared}.")
        print("Check their addresses against your router's DHCP range.")
        print(f"Next, in {project.root}: agentvm up --all-stacks")
    else:
        print("Every node that is online has a stack, so nothing was written.")
    if result.offline:
        raise UnreachableError(
            f"no stack was written for a node that is offline: {', '.join(result.offline)}",
            "run `agentvm init --all-nodes` again when it is back",
        )

"""init."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agentvm.cli.options import StackOption
from agentvm.errors import InputError

app = typer.Typer()


class HostKind(StrEnum):
    LOCAL = "local"
    PROXMOX = "proxmox"


@app.command()
def init(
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
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pin this CA: a copy of /etc/pve/pve-root-ca.pem.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one at the endpoint.")] = None,
    workstation: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Who may reach guests. Default: this computer.")
    ] = None,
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
    input, and kept as a Pulumi secret.
    """
    from agentvm.project import scaffold

    if print_token_commands:
        from agentvm.hosts.proxmox import privileges

        print(*privileges.token_commands(), sep="\n")
        return

    for_proxmox = any((endpoint, fingerprint, ca_file, node, workstation, enable_firewall is not None))
    if host is HostKind.LOCAL and for_proxmox:
        raise InputError("those options are for a Proxmox host", "leave them out, or pass --host proxmox")
    host = host or (HostKind.PROXMOX if for_proxmox else HostKind.LOCAL)
    if host is HostKind.LOCAL and sys.platform != "linux":
        raise InputError("the local host needs Linux", "use a Proxmox host: `agentvm init --host proxmox`")
    files = scaffold.new_stack(directory, stack or host.value)
    if host is HostKind.LOCAL:
        scaffold.create(files, scaffold.LOCAL_STACK)
        print(f"Wrote {files.file}. Next, in {files.project.root}: agentvm up")
        return

    from agentvm.cli import first_contact

    answers = first_contact.Answers(endpoint, fingerprint, ca_file, node, workstation or [], enable_firewall)
    first_contact.run(files, answers)
    which = f" --stack {files.name}" if len(files.project.stack_names()) > 1 else ""
    print(f"Wrote {files.file}. Check its addresses against your router's DHCP range.")
    print(f"Next, in {files.project.root}: agentvm doctor{which}, then agentvm up{which}")

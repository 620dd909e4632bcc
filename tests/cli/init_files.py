"""The files that `init` writes in the working directory."""

from pathlib import Path

STACK = Path("stacks/Pulumi.proxmox.yaml")
PIN = Path("stacks/proxmox.ca.pem")


def written_files():
    return [path for path in Path().rglob("*") if path.is_file()]

"""Deliver over SSH all that may change in a guest's life, so that no such change replaces it."""

from ipaddress import IPv4Address

from pydantic import BaseModel

from agentvm import data, templates
from agentvm.guest import payload
from agentvm.guest.bake import resolv_conf
from agentvm.guest.ssh import Ssh
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine

TIMEOUT = 900


class Settings(BaseModel):
    dns: tuple[IPv4Address, ...]
    sudo: bool
    keys: tuple[str, ...]


def guest_payload(stack: StackFiles, machine: Machine, settings: Settings) -> payload.Payload:
    identity = Identity(stack)
    host_key = identity.host_key(machine.name)
    own = {
        "host_key": host_key.private,
        "host_key.pub": host_key.public + "\n",
        "authorized_keys": "".join(f"{key}\n" for key in (identity.login_key().public, *settings.keys)),
        "resolv.conf": resolv_conf(settings.dns),
        "link.network": templates.render(data.CLOUD_INIT / "guest" / "link.network.j2", machine=machine),
        "sudoers": "dev ALL=(ALL) NOPASSWD:ALL\n" if settings.sudo else "",
    }
    return payload.shipped("guest") | {name: text.encode() for name, text in own.items()}


def configure(stack: StackFiles, ssh: Ssh, machine: Machine, settings: Settings) -> None:
    log = stack.new_log(f"configure-{machine.name}")
    ssh.close()  # A shared connection may be to the guest as it was before a restart.
    try:
        ssh.wait()
        payload.deliver(ssh, guest_payload(stack, machine, settings), "configure.sh", log, timeout=TIMEOUT)
    finally:
        ssh.close()

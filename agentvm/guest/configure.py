"""Deliver over SSH all that may change in a machine's life, so that no such change replaces it."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from pydantic import BaseModel

from agentvm import data, templates
from agentvm.guest import made, payload
from agentvm.guest.bake import resolv_conf
from agentvm.guest.guardrails import guardrail_files, with_parser
from agentvm.guest.home import home_files
from agentvm.guest.sign_in import forget_sign_in
from agentvm.guest.ssh.authorized_keys import login_files
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.hosts import Host
from agentvm.policy.relays import OUTER_GROUP, Relays, gateway_files
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine, Stack, slots
from agentvm.spec.machine import mac_of
from agentvm.text import escaped

TIMEOUT = 900
RELAY = f"http://{slots.SERVICE}:{slots.API_PORT}"


class Settings(BaseModel):
    dns: tuple[IPv4Address, ...]
    egress: str
    api_key: bool
    sudo: bool
    keys: tuple[str, ...]
    home: tuple[str, ...] = ()  # Paths alone: these settings are in Pulumi's state.
    author: str | None = None

    @classmethod
    def of(cls, stack: Stack, guest: str) -> "Settings":
        dns = (slots.SERVICE,) if stack.network.isolated else stack.network.dns
        own = stack.guests[guest].model_dump(include={"egress", "api_key", "sudo", "keys", "home"})
        return cls(dns=dns, author=stack.runs.author, **own)


def guest_payload(stack: StackFiles, machine: Machine, settings: Settings) -> payload.Payload:
    values = {"machine": machine, "settings": settings, "relay": RELAY}
    own = {
        **login_files(stack, settings.keys),
        "sudoers": "dev ALL=(ALL) NOPASSWD:ALL\n" if settings.sudo else "",
        **home_files(machine.name, settings.home, stack.project.root, settings.author),
    }
    for name in ("CLAUDE.md", "environment.conf", "mounts/fstab"):
        own[name] = templates.render(data.CLOUD_INIT / "guest" / f"{name}.j2", **values)
    guardrails = guardrail_files(sudo=settings.sudo)
    return {**payload.shipped("guest"), **_machine_payload(machine, settings.dns, own), **guardrails}


def gateway_payload(stack: StackFiles, machine: Machine, relays: Relays, api_key: str | None) -> payload.Payload:
    own = login_files(stack, None) | {"policy/key.map": f"key {api_key}\n" if api_key else ""}
    return {**relay_payload(relays), **_machine_payload(machine, relays.dns, own)}


def relay_payload(relays: Relays) -> payload.Payload:
    """The part of the gateway's that holds no key."""
    own = {f"policy/{name}": text for name, text in gateway_files(relays).items()}
    unit = "units/agentvm-filter.service"
    own[unit] = templates.render(
        data.CLOUD_INIT / "gateway" / f"{unit}.j2", service=slots.SERVICE, services=slots.SERVICES
    )
    return payload.shipped("gateway") | _encoded(own)


def deliver_logins(stack: StackFiles, ssh: Ssh, dev_keys: tuple[str, ...] | None) -> None:
    content = payload.shipped("machine") | _encoded(login_files(stack, dev_keys))
    payload.deliver(ssh, content, "logins-only.sh", stack.new_log(f"logins-{ssh.alias}"), timeout=TIMEOUT)


def configure(
    stack: StackFiles, host: Host, machine: Machine, content: payload.Payload, *, seed_key: str | None = None
) -> None:
    """`seed_key` is for a new machine only. Others can read the seed, so it is good until the lasting key is there.

    That is added here, so that the `content` and its digest are the same on every computer.
    """
    content = {**content, "stamp": payload.digest(content).encode()}
    # A machine that others know keeps its key: they may not have pulled this computer's yet.
    if seed_key or not ((roster := stack.roster()) and roster.is_shared):
        key = Identity(stack).host_key(machine.name)
        content |= _encoded({"host_key": key.private, "host_key.pub": f"{key.public}\n"})
    ssh = Ssh(stack, host, machine, ADMIN, purpose="configure", seed_key=seed_key)
    log = stack.new_log(f"configure-{machine.name}")
    ssh.close()  # One that an interrupted run left may be to the machine as it was before a restart.
    try:
        ssh.wait()
        made.note_delivery(stack, machine.name)
        if seed_key:
            forget_sign_in(stack, machine.name)
        payload.deliver(ssh, with_parser(content, ssh), "configure.sh", log, timeout=TIMEOUT)
    finally:
        ssh.close()
    Ssh(stack, host, machine, DEV).retire()  # A connection keeps the variables of the day that it was made.


def stamp_of(ssh: Ssh) -> str:
    """The digest of the payload that a guest says it was last given whole."""
    ssh.open()
    return escaped(ssh.run(["cat", "/etc/agentvm/configured"], timeout=60).stdout)


def _machine_payload(machine: Machine, dns: Sequence[IPv4Address], own: dict[str, str]) -> payload.Payload:
    # The size is there for the digest: a larger disk needs its file system grown.
    own = own | {"resolv.conf": resolv_conf(dns), "disk": str(machine.disk)}
    links = [(machine.address, machine.subnet, machine.router, OUTER_GROUP if machine.slots else None)]
    inner = [(slot.gateway, slot.subnet, None, slot.number) for slot in slots.first_slots(machine.slots)]
    for index, (address, subnet, router, group) in enumerate([*links, *inner]):
        own[f"links/05-agentvm-{index}.network"] = templates.render(
            data.CLOUD_INIT / "machine" / "link.network.j2",
            mac=mac_of(address),
            address=address,
            subnet=subnet,
            router=router,
            group=group,
        )
    return payload.shipped("machine") | _encoded(own)


def _encoded(texts: dict[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in texts.items()}

"""Delivers a machine's changeable settings over SSH, so that changing one never replaces the machine."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address
from pathlib import Path

from pydantic import BaseModel

from agentvm import data, templates
from agentvm.agents import AGENTS, DEFAULT
from agentvm.agents.agent import GuestView, OwnModel, Server
from agentvm.authority import Authority, as_pem
from agentvm.guest import extras, job_runner, machine_records, payload
from agentvm.guest.bake import resolv_conf
from agentvm.guest.guardrails import guardrail_files, with_parser
from agentvm.guest.ssh.authorized_keys import login_files
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.hosts import Host
from agentvm.policy.relays import OUTER_GROUP, Relays, gateway_files, proxy_lists, relayed_urls
from agentvm.policy.requests import PLACEHOLDER
from agentvm.project import StackFiles, dotfiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine, Stack, agent_keys, slots
from agentvm.spec.machine import mac_of
from agentvm.spec.mcp import McpServer
from agentvm.text import escaped

TIMEOUT = 900
_DEFAULT_AUTHOR = "agentvm <agentvm@invalid>"
_HOME_COPIES = "home/copies.json"
_PROGRAMS = ("guardrails/program", "jobs")  # The files of the guard, and of the job runner, only ever change together.


class Settings(BaseModel):
    """The stack's settings that are delivered to one guest."""

    dns: tuple[IPv4Address, ...]
    egress: str
    api_key: agent_keys.StoredKeys
    sudo: bool
    keys: tuple[str, ...]
    home: tuple[str, ...] = ()  # Dotfile paths, without contents, since these settings go into Pulumi's state.
    author: str | None = None
    packages: tuple[str, ...] = ()
    setup: str = ""
    # These two are not maps, since Pulumi drops a key that starts with two underscores.
    env: tuple[str, ...] = ()  # As VARIABLE=value.
    secrets: tuple[str, ...] = ()  # As VARIABLE=the secret's name.
    services: tuple[str, ...] = ()  # What the guest can do with each of its services, in words.
    extensions: bool = False
    mcp: dict[str, McpServer] = {}
    agents: tuple[str, ...] = (DEFAULT.name,)
    model: agent_keys.OwnModel | None = None

    @classmethod
    def for_guest(cls, stack: Stack, guest: str) -> "Settings":
        dns = (slots.SERVICE,) if stack.network.isolated else stack.network.dns
        keys = stack.guests[guest]
        copied = {"egress", "sudo", "keys", "home", "packages", "setup", "extensions", "mcp", "model"}
        services, env = [stack.services[name] for name in keys.services], dict(keys.env)
        if any(each.repos for each in services) and not {"GH_TOKEN", "GITHUB_TOKEN"} & {*env, *keys.secrets}:
            env["GH_TOKEN"] = PLACEHOLDER  # Without a token, gh would not make the request.
        return cls(
            **keys.model_dump(include=copied),
            dns=dns,
            api_key=tuple(provider.name for provider in stack.keys_of(guest)),
            agents=tuple(sorted(stack.template.agents)),
            author=stack.runs.author,
            env=tuple(f"{name}={value}" for name, value in env.items()),
            secrets=tuple(f"{name}={secret}" for name, secret in keys.secrets.items()),
            services=tuple(each.use for each in services),
        )

    def for_agents(self, machine: Machine) -> GuestView:
        servers = {
            name: Server(
                each.arguments, each.env, each.url, each.headers, each.type or ("http" if each.url else "stdio")
            )
            for name, each in self.mcp.items()
        }
        return GuestView(
            name=machine.name,
            relay=slots.RELAY,
            keys=self.api_key,
            project_variables=[entry.partition("=")[0] for entry in (*self.env, *self.secrets)],
            own_model=OwnModel(self.model.url, self.model.name) if self.model else None,
            sudo=self.sudo,
            extensions=self.extensions,
            servers=servers,
            instructions=templates.render(data.CLOUD_INIT / "guest/instructions.md.j2", machine=machine, settings=self),
        )


def guest_view(stack: Stack, machine: Machine) -> GuestView:
    return Settings.for_guest(stack, machine.name).for_agents(machine)


def guest_payload(stack: StackFiles, machine: Machine, settings: Settings) -> payload.Payload:
    view = settings.for_agents(machine)
    variables = [
        f"{name}={value}" for agent in settings.agents for name, value in AGENTS[agent].variables(view).items()
    ]
    values = {"machine": machine, "settings": settings, "variables": variables}
    texts = {
        **login_files(stack, settings.keys),
        "sudoers": "dev ALL=(ALL) NOPASSWD:ALL\n" if settings.sudo else "",
        **_home_files(machine.name, settings.home, stack.project.root, settings.author),
        **extras.variable_files(settings.env, settings.secrets),
        **extras.provision_files(machine.name, settings.packages, settings.setup, stack.project.root),
    }
    network = {"guest": machine.name, "egress": settings.egress, "gateway": str(slots.WEB) if machine.gateway else None}
    texts["why/network.json"] = json.dumps(network | {"relayed": relayed_urls(settings.api_key)})
    for name in ("environment.conf", "mounts/fstab"):
        texts[name] = templates.render(data.CLOUD_INIT / "guest" / f"{name}.j2", **values)
    guardrails = guardrail_files(settings.agents, view)
    runner = {f"jobs/{name}": content for name, content in job_runner.files().items()}
    return {**payload.shipped("guest"), **runner, **_machine_payload(machine, settings.dns, texts), **guardrails}


def gateway_payload(stack: StackFiles, machine: Machine, relays: Relays) -> payload.Payload:
    texts = login_files(stack, None)
    return {**relay_payload(relays), **_machine_payload(machine, relays.dns, texts)}


def certificate_files(authority: Authority, relays: Relays) -> payload.Payload:
    """Return new certificates for the gateway to serve. They differ each time, so they are in no digest."""
    served = {f"served/{name}.pem": text for name, text in authority.issue(relays.readable_names()).items()}
    texts = served | {"ca.crt": as_pem(authority.certificate)}
    return {f"certificates/{name}": text.encode() for name, text in texts.items()}


def trust_files(certificate: str) -> payload.Payload:
    """Return what makes a guest trust an authority's PEM certificate. It is empty where there is no gateway."""
    return {"trust/ca.crt": certificate.encode()}


def relay_payload(relays: Relays) -> payload.Payload:
    """Return the gateway's scripts and network policy files, without its SSH keys."""
    texts = {f"policy/{name}": text for name, text in gateway_files(relays).items()}
    unit = "units/agentvm-filter.service"
    addresses = {"service": slots.SERVICE, "services": slots.SERVICES, "web": slots.WEB, "answers": slots.ANSWERS}
    texts[unit] = templates.render(data.CLOUD_INIT / "gateway" / f"{unit}.j2", **addresses)
    return payload.shipped("gateway") | _encode_values(texts)


def file_digests(content: payload.Payload) -> dict[str, str]:
    """Return a digest of each file that the payload installs, by name, for a reviewer to see which files change."""
    named = dict(content)
    copies = json.loads(named.pop(_HOME_COPIES, b"{}"))
    named |= {f"~/{place}": json.dumps(copy).encode() for place, copy in copies.items()}
    for program in _PROGRAMS:
        if modules := {name: named.pop(name) for name in content if name.startswith(f"{program}/")}:
            named[program] = payload.digest(modules).encode()
    return {name: hashlib.sha256(named[name]).hexdigest()[:12] for name in sorted(named)}


def list_digests(relays: Relays) -> dict[str, str]:
    """Return the part of the gateway's `file_digests` that depends on the guests' allowed names."""
    lists = {f"policy/{name}" for name in proxy_lists(relays)}
    return file_digests({name: content for name, content in relay_payload(relays).items() if name in lists})


def deliver_logins(stack: StackFiles, ssh: Ssh, dev_keys: tuple[str, ...] | None) -> None:
    """Update only the SSH keys that a machine accepts."""
    content = payload.shipped("machine") | _encode_values(login_files(stack, dev_keys))
    payload.deliver(ssh, content, "logins-only.sh", stack.new_log(f"logins-{ssh.alias}"), timeout=TIMEOUT)


def configure(
    stack: StackFiles, host: Host, machine: Machine, content: payload.Payload, *, seed_key: str | None = None
) -> None:
    """Deliver the payload and the permanent host key to a machine, and apply them.

    Each computer makes its own host key, so the key is not in `content`, whose hash must match on all computers.
    `seed_key` is a new machine's temporary host key. Its cloud-init ISO exposes it, so it is trusted only this once.
    """
    content = {**content, "stamp": payload.digest(content).encode()}
    # In a shared stack, keep an existing machine's host key: other computers may not yet trust the one made here.
    if seed_key or not ((roster := stack.roster()) and roster.is_shared):
        key = Identity(stack).host_key(machine.name)
        content |= _encode_values({"host_key": key.private, "host_key.pub": f"{key.public}\n"})
    ssh = Ssh(stack, host, machine, ADMIN, purpose="configure", seed_key=seed_key)
    log = stack.new_log(f"configure-{machine.name}")
    ssh.close()  # An interrupted command may have left a connection that predates the machine's restart.
    try:
        ssh.wait()
        machine_records.mark_configured(stack, machine.name)
        if seed_key:
            machine_records.forget_sign_in(stack, machine.name)
        payload.deliver(ssh, with_parser(content, ssh), "configure.sh", log, timeout=TIMEOUT)
    finally:
        ssh.close()
    Ssh(stack, host, machine, DEV).stop_sharing()  # An open connection would keep the old environment variables.


def configured_digest(ssh: Ssh) -> str:
    """Return the digest of the last payload that the guest reports having applied completely."""
    ssh.open()
    return escaped(ssh.run(["cat", "/etc/agentvm/configured"], timeout=60).stdout)


def _machine_payload(machine: Machine, dns: Sequence[IPv4Address], texts: dict[str, str]) -> payload.Payload:
    # The disk's size is included so that a resize changes the payload. Applying it again grows the file system.
    texts = texts | {"resolv.conf": resolv_conf(dns), "disk": str(machine.disk)}
    links = [(machine.address, machine.subnet, machine.router, OUTER_GROUP if machine.slots else None)]
    inner = [(slot.gateway, slot.subnet, None, slot.number) for slot in slots.first_slots(machine.slots)]
    for index, (address, subnet, router, group) in enumerate([*links, *inner]):
        texts[f"links/05-agentvm-{index}.network"] = templates.render(
            data.CLOUD_INIT / "machine" / "link.network.j2",
            mac=mac_of(address),
            address=address,
            subnet=subnet,
            router=router,
            group=group,
        )
    return payload.shipped("machine") | _encode_values(texts)


def _encode_values(texts: dict[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in texts.items()}


def _home_files(guest: str, entries: Iterable[str], project: Path, author: str | None) -> dict[str, str]:
    """Return the dotfiles and git identity that cloud-init/guest/home installs in dev's home directory."""
    copies = {
        str(place): {"content": base64.b64encode(file.content).decode(), "executable": file.executable}
        for place, file in dotfiles.gather(guest, entries, project).items()
    }
    quoted = (author or _DEFAULT_AUTHOR).replace("\\", "\\\\").replace('"', '\\"')
    name, _, address = quoted.removesuffix(">").partition(" <")
    return {
        _HOME_COPIES: json.dumps(copies, sort_keys=True),
        "home/gitconfig": templates.render(data.CLOUD_INIT / "guest/home/gitconfig.j2", name=name, address=address),
    }

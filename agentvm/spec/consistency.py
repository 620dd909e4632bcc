"""Validation of the rules that involve more than one of a stack's keys."""

import re
from collections.abc import Hashable, Iterable
from ipaddress import IPv4Address, IPv4Network

from agentvm.agents import AGENTS
from agentvm.errors import InputError
from agentvm.spec import grantable, mcp, messages, ports, registries, slots
from agentvm.spec.names import entries_allowing, split_hole
from agentvm.spec.stack import Guest, LocalHostSpec, LocalNetwork, Network, ProxmoxHostSpec, Repo, Stack, Template
from agentvm.spec.values import BadValueError, format_size

_LINK_LOCAL = IPv4Network("169.254.0.0/16")
_APT_ARCHIVES = {"debian": "deb.debian.org", "ubuntu": "archive.ubuntu.com"}  # By the preset that allows each.


def validate_stack(stack: Stack) -> None:
    _check_network(stack.network)
    if stack.network.jump and isinstance(stack.host, LocalHostSpec):
        raise InputError("network.jump: a local stack's guests need no jump host", "remove it")
    if stack.network.isolated:
        _check_gateway(stack)
    _check_addresses(stack)
    _check_ids(stack)
    _check_agents(stack)
    ports.require_distinct({name: guest.ports for name, guest in stack.guests.items()})
    if len(defaults := [name for name, guest in stack.guests.items() if guest.default]) > 1:
        raise InputError(f"guests.{defaults[1]}.default: {defaults[0]} is the default too", "keep it on one guest")
    for name, guest in stack.guests.items():
        if stack.network.isolated:
            _check_guest_behind_gateway(stack, name, guest)
        else:
            _check_guest_without_gateway(stack, name, guest)
        _check_packages(stack, name, guest)
        if twice := sorted(guest.env.keys() & guest.secrets.keys()):
            raise InputError(f"guests.{name}.secrets.{twice[0]}: is under `env` too", "remove one of the two")
        _check_mcp_urls(stack, name, guest)
        _check_job_keys(name, guest)
        if guest.mounts and isinstance(stack.host, ProxmoxHostSpec):
            raise InputError(f"guests.{name}.mounts: only the local host shares folders", "use `push` and `pull`")
        if guest.warm and isinstance(stack.host, ProxmoxHostSpec):
            raise InputError(f"guests.{name}.warm: only the local host saves a guest's memory", "remove it")
        if guest.warm and guest.mounts:
            raise InputError(
                f"guests.{name}.warm: QEMU cannot save a guest that shares folders", "remove one of the two"
            )
        if guest.disk < stack.template.disk:
            raise InputError(
                f"guests.{name}.disk: is smaller than the template's disk, and a disk cannot shrink",
                f"write {format_size(stack.template.disk)} or more",
            )
    for name, repo in stack.repos.items():
        _check_setup_allow(stack, name, repo)


def _check_job_keys(name: str, guest: Guest) -> None:
    if guest.default and guest.reserved:
        raise InputError(
            f"guests.{name}.reserved: the default guest gets the jobs that name no guest",
            "remove `reserved` or `default`",
        )
    if guest.clean and (writable := [mount.path for mount in guest.mounts if mount.writable]):
        raise InputError(
            f"guests.{name}.clean: no rollback undoes what a job writes to the shared folder {writable[0]}",
            "share it read-only, or remove `clean`",
        )


def _check_setup_allow(stack: Stack, name: str, repo: Repo) -> None:
    """Raise if `setup_allow` has no set-up to serve, or no guest that the repository may be sent to could have it."""
    if repo.setup_allow and not repo.setup.strip():
        raise InputError(
            f"repos.{name}.setup_allow: is open only during `setup`, and there is none", "add `setup`, or remove it"
        )
    refusals = []
    for guest in [repo.guest] if repo.guest else stack.guests:
        try:
            grantable.missing(stack, guest, repo.setup_allow)
        except BadValueError as error:
            refusals.append(error)
        else:
            return
    if refusals:
        raise InputError(f"repos.{name}.setup_allow: {refusals[0].cause}", refusals[0].fix)


def _check_packages(stack: Stack, name: str, guest: Guest) -> None:
    """Raise if apt is certain not to reach its archive."""
    template = stack.template
    if not guest.packages or guest.egress == "internet":
        return
    if (template.cloud_config or template.setup) and (guest.allow or guest.holes):
        return  # The template may point apt at a mirror of the user's own.
    # A downloaded image may be of either distribution.
    presets = [each for each in _APT_ARCHIVES if not isinstance(template.image, str) or template.image.startswith(each)]
    if guest.egress == "none" or not any(entries_allowing(guest.allow, _APT_ARCHIVES[each]) for each in presets):
        remedy = "replace `egress: none` with `allow: [{}]`" if guest.egress == "none" else "add `{}` to its `allow`"
        raise InputError(
            f"guests.{name}.packages: the guest cannot reach apt's archive",
            f"{remedy.format(presets[0])}, or move the packages to template.packages",
        )


def _check_network(network: Network) -> None:
    if network.topology == "vlan" and network.vlan is None:
        raise InputError("network.vlan: is missing", "add the VLAN's tag, such as `vlan: 99`")
    if network.topology == "lan" and network.vlan is not None:
        raise InputError(
            f"network.vlan: has no effect under `{network.topology}`", "write `topology: vlan`, or remove it"
        )
    if not network.workstations:
        raise InputError("network.workstations: is empty", "list the addresses that you will connect from")
    if network.jump and int(network.jump.partition(":")[2] or 22) > 65535:
        raise InputError("network.jump: a port is 65535 at most", "write [user@]host[:port]")
    if not network.dns:
        raise InputError("network.dns: is empty", "list a resolver, or leave the key out")


def _check_gateway(stack: Stack) -> None:
    network = stack.network
    if not network.gateway_address:
        raise InputError(
            "network.gateway_address: is missing", "add a free address of the subnet, or write `topology: lan`"
        )
    if isinstance(stack.host, ProxmoxHostSpec):
        if not network.gateway_id:
            raise InputError("network.gateway_id: is missing", "add a VM id that is free on the cluster")
        if network.inner_bridge == network.bridge or not re.fullmatch(r"[A-Za-z]\w{0,9}", network.inner_bridge):
            raise InputError(
                f"network.gateway_bridge: {network.inner_bridge} cannot be the bridge between gateway and guests",
                "name a bridge that does not exist yet, in up to 10 letters and digits",
            )
    if len(network.forges) >= slots.FORGE_ADDRESSES.num_addresses:
        raise InputError(f"network.forges: has {len(network.forges)} names", "list only the forges that you use")
    for key, ranges in (("subnet", [network.subnet]), ("workstations", network.workstations)):
        if any(own.overlaps(inner) for own in ranges for inner in slots.RESERVED):
            raise InputError(f"network.{key}: overlaps the addresses behind the gateway", "write `topology: lan`")


def _check_guest_behind_gateway(stack: Stack, name: str, guest: Guest) -> None:
    if guest.slot and guest.address != slots.Slot(guest.slot).guest:
        raise InputError(
            f"guests.{name}.address: behind the gateway a guest has its slot's address",
            "remove it, or write `topology: lan`",
        )
    if guest.allow and guest.egress == "internet":
        raise InputError(f"guests.{name}.allow: limits nothing under `egress: internet`", "remove one of the two")
    if guest.api_key and guest.egress == "none":
        raise InputError(f"guests.{name}.api_key: is of no use under `egress: none`", "write `allow: []` instead")
    _check_grants(stack, name, guest)
    own = [*slots.RESERVED, _LINK_LOCAL, IPv4Network(stack.network.gateway_address)]
    if isinstance(stack.host, LocalHostSpec):
        own += [LocalNetwork.SUBNET, LocalNetwork.UPLINK]
    elif stack.host.address:
        own.append(IPv4Network(stack.host.address))
    refuse_holes(name, guest, own)


def _check_grants(stack: Stack, name: str, guest: Guest) -> None:
    if guest.budget and not guest.api_key:
        raise InputError(
            f"guests.{name}.budget: limits only the gateway's API key", "add `api_key: true`, or remove it"
        )
    for service in guest.services:
        if not stack.services:
            raise InputError(
                f"guests.{name}.services: the stack has no services", "declare it under `agentvm:services`"
            )
        if service not in stack.services:
            raise messages.bad_choice_error(f"guests.{name}.services", service, list(stack.services))
    if guest.services and guest.egress == "none":
        raise InputError(f"guests.{name}.services: is of no use under `egress: none`", "write `allow: []` instead")
    for preset in guest.upload if guest.egress != "internet" else ():
        if not any(entries_allowing(guest.allow, host) for host in registries.hosts_of([preset])):
            raise InputError(
                f"guests.{name}.upload: has `{preset}`, which the guest cannot reach",
                "have it under `allow` too, or remove it from `upload`",
            )


def refuse_holes(name: str, guest: Guest, forbidden: Iterable[IPv4Network]) -> None:
    for network in forbidden:
        if holes := [hole for hole in guest.holes if split_hole(hole)[0] in network]:
            raise InputError(
                f"guests.{name}.holes: {holes[0]} is on the hypervisor, the gateway or a link-local address",
                "run the service on another machine",
            )


def _check_guest_without_gateway(stack: Stack, name: str, guest: Guest) -> None:
    of_gateway = {"allow", "upload", "services", "holes", "api_key", "budget", "slot"}
    used = {"egress": guest.egress == "allowlist"} | guest.model_dump(include=of_gateway)
    if keys := [key for key, value in used.items() if value]:
        raise InputError(
            f"guests.{name}.{keys[0]}: needs the gateway, and `{stack.network.topology}` has none",
            "write `topology: isolated`, or remove it",
        )


def _check_mcp_urls(stack: Stack, name: str, guest: Guest) -> None:
    reach = guest.model_dump(include={"egress", "allow", "holes"})
    reach["allow"] += tuple(host for service in guest.services for host in stack.services[service].hosts)
    for server, declared in guest.mcp.items():
        try:
            if declared.url:
                mcp.require_reachable(declared.url, has_gateway=stack.network.isolated, **reach)
        except BadValueError as error:
            raise InputError(f"guests.{name}.mcp.{server}.url: {error.cause}", error.fix) from None


def _check_addresses(stack: Stack) -> None:
    network = stack.network
    machines = [("network.router", network.router), ("template.address", stack.template.address)]
    if network.isolated and network.gateway_address:
        machines.append(("network.gateway_address", network.gateway_address))
    else:
        machines += [(f"guests.{name}.address", guest.address) for name, guest in stack.guests.items()]
    for key, address in machines:
        if not network.subnet[0] < address < network.subnet[-1]:
            raise InputError(
                f"{key}: {address} is not an address in the subnet {network.subnet}",
                f"write one from {network.subnet[1]} to {network.subnet[-2]}, or correct network.subnet",
            )
    # `taken` has the addresses that no VM may use. They may repeat, since a router is often the DNS resolver too.
    taken: dict[IPv4Address, str] = dict.fromkeys(network.dns, "network.dns")
    taken |= {entry[0]: "network.workstations" for entry in network.workstations if entry.num_addresses == 1}
    if isinstance(stack.host, ProxmoxHostSpec) and stack.host.address:
        taken[stack.host.address] = "host.endpoint"
    taken[network.router] = "network.router"
    _check_distinct([*((key, address) for address, key in taken.items()), *machines[1:]], "address")


def _check_ids(stack: Stack) -> None:
    ids = [("template.id", stack.template.id), ("the builder (template.id + 1)", stack.template.builder_id)]
    if stack.network.isolated and stack.network.gateway_id:
        ids.append(("network.gateway_id", stack.network.gateway_id))
    for name, guest in stack.guests.items():
        if guest.id is not None:
            ids.append((f"guests.{name}.id", guest.id))
        elif isinstance(stack.host, ProxmoxHostSpec):
            raise InputError(f"guests.{name}.id: is missing", "add a VM id that is free on the cluster")
    _check_distinct(ids, "id")


def _check_distinct(values: Iterable[tuple[str, Hashable]], what: str) -> None:
    first_key: dict[Hashable, str] = {}
    for key, value in values:
        if first_key.setdefault(value, key) != key:
            raise InputError(f"{key}: {value} is already used by {first_key[value]}", f"give it an {what} of its own")


def require_installed(template: Template, agent: str, where: str = "") -> None:
    if agent not in template.agents:
        raise InputError(
            f"{where}the template does not have {AGENTS[agent].title}",
            f"write `agents: [{', '.join([*template.agents, agent])}]` under `agentvm:template`, "
            "and run `agentvm up` and `agentvm rebuild`",
        )


def _check_agents(stack: Stack) -> None:
    if not stack.template.agents:
        raise InputError("template.agents: is empty", f"list some of {', '.join(AGENTS)}")
    require_installed(stack.template, stack.default_agent, "runs.agent: ")
    able = [name for name, agent in AGENTS.items() if agent.takes_own_model]
    for name, guest in stack.guests.items():
        if not guest.model:
            continue
        if set(able).isdisjoint(stack.template.agents):
            require_installed(stack.template, able[0], f"guests.{name}.model: needs an agent that can use it, and ")
        if guest.model.hole not in guest.holes:
            raise InputError(
                f"guests.{name}.model.url: the guest cannot reach {guest.model.hole}", "add that to its `holes`"
            )

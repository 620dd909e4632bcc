"""`init --all-nodes`, which writes a stack for each node of a cluster that has none. It changes no existing file."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cryptography.x509 import Certificate

from agentvm import files, progress
from agentvm.engine import secret_store
from agentvm.engine.cli import TOKEN_VARIABLE, Engine
from agentvm.errors import AgentvmError, FailedError, InputError, UnreachableError
from agentvm.hosts.proxmox import collisions
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.discovery import endpoints
from agentvm.hosts.proxmox.discovery.all_nodes import Member, Proposer
from agentvm.hosts.proxmox.trust import ca, destinations, tls
from agentvm.operations import init, prompts
from agentvm.project import Project, StackFiles, approval, scaffold, shared_settings
from agentvm.spec import ProxmoxHostSpec, Stack
from agentvm.spec.document import SHARED
from agentvm.text import printable


@dataclass(frozen=True)
class Result:
    shared: Path
    written: list[StackFiles]
    offline: list[str]  # The nodes that have no stack, and could not be read.


@dataclass(frozen=True)
class _Sibling:
    files: StackFiles
    stack: Stack
    host: ProxmoxHostSpec
    shared: Path | None


def create_stacks(project: Project, options: init.InitOptions) -> Result:
    answers = prompts.TerminalAnswers(options.answers)
    scaffold.check_directory(project.root)
    siblings = _siblings(project)
    endpoint, token, pin = _contact(project, options, siblings)
    with ExitStack() as resources:
        api = Api(endpoint, token, resources.enter_context(ca.as_file(pin)) if pin else None)
        status = api.get("/cluster/status")
        nodes = {entry["name"]: entry for entry in status if entry["type"] == "node"}
        cluster = next((entry["name"] for entry in status if entry["type"] == "cluster"), "nodes")
        members = [each for each in siblings if each.shared and each.host.node in nodes and _is_pinned(each, pin)]
        shared = (members[0].shared if members else None) or _unused_shared_file(project, cluster, siblings)
        missing = sorted(nodes.keys() - {each.host.node for each in members})
        new = [_new_stack(project, node) for node in missing if nodes[node].get("online")]
        result = Result(shared, new, [node for node in missing if not nodes[node].get("online")])
        if not new:
            return result

        name = shared.name.removesuffix(shared_settings.SUFFIX)
        settings = shared_settings.read(shared) if shared.exists() else None
        proposer = Proposer(api, answers, name, settings, [each.stack for each in siblings])
        proposer.read_nodes(sorted(node for node, entry in nodes.items() if entry.get("online")))
        first = ProxmoxHostSpec(endpoint=endpoint, node=new[0].name)
        consent = None if settings else init.ask_to_enable_firewall(api, first, options.enable_firewall)
        proposed = {}
        for stack in new:
            own = endpoints.of_node(api, nodes[stack.name], pin)
            proposed[stack] = proposer.propose(stack.name, own or endpoint, enable_firewall=consent)
            warning = f"warning: it does not answer here itself, so it needs {endpoint} to be up. Edit host.endpoint."
            notes = [*proposed[stack].notes, *([] if own else [warning])]
            print(printable("\n".join([f"\n{stack.name}, at {own or endpoint}", *(f"  {note}" for note in notes)])))
        _say_what_the_token_lacks(api, list(proposed.values()), firewall_off=consent is not None)

    secrets = _secrets_to_copy(members)
    with init.lock_directory(project.root):
        if _siblings(project) != siblings or any(stack.file.exists() for stack in new):
            raise FailedError("the project's stacks changed meanwhile, so nothing was written", "run the command again")
        if proposer.shared_content:
            files.write(shared, scaffold.SCHEMA_LINE + proposer.shared_content)
        for stack, member in proposed.items():
            _write(stack, member, token, pin, secrets)
    if not os.environ.get(TOKEN_VARIABLE):
        print("The token is kept in each new stack, encrypted, as the secret agentvm:token.")
    collisions.require_none([(stack, stack.load()) for stack in new], [(e.files, e.stack) for e in _siblings(project)])
    return result


def _siblings(project: Project) -> list[_Sibling]:
    return [
        _Sibling(each, stack, stack.host, shared_settings.named_by(each.file))
        for each, stack in init.other_proxmox_stacks(project).items()
        if isinstance(stack.host, ProxmoxHostSpec)
    ]


def _contact(
    project: Project, options: init.InitOptions, siblings: Sequence[_Sibling]
) -> tuple[str, str, Certificate | None]:
    """Return the cluster's endpoint, token and CA. Take them from a stack that an earlier `init` wrote, if one fits."""
    wanted = options.endpoint and prompts.parse_endpoint(options.endpoint)
    known = [each for each in siblings if each.shared and wanted in (None, each.host.endpoint)]
    if not known or options.fingerprint or options.ca_file:
        return init.contact(StackFiles(project, "nodes"), options, saved_pin=None)
    if len({each.shared for each in known}) > 1:
        raise InputError("the project has stacks on several clusters", "name a node of one with --endpoint")
    approval.require(project.root)
    failures = []
    for each in known:
        connection, pinned = Connection(each.files, each.host), tls.pinned_ca(each.files)
        try:
            connection.api.get("/version")
        except UnreachableError as error:
            progress.say(f"warning: {each.files.name}: {error.cause}")
            failures.append(error)
        else:
            return each.host.endpoint, connection.find_token(), ca.read(pinned) if pinned.exists() else None
    raise failures[0]


def _is_pinned(sibling: _Sibling, pin: Certificate | None) -> bool:
    authorities = destinations.Destination.from_pin(sibling.host.endpoint, tls.pinned_ca(sibling.files)).authorities()
    return pin in authorities if pin else not authorities


def _unused_shared_file(project: Project, cluster: str, siblings: Sequence[_Sibling]) -> Path:
    path = shared_settings.path_of(project.root / "stacks", cluster)
    if users := [each.files.name for each in siblings if each.shared == path]:
        raise InputError(
            f"{path.name} is shared by {', '.join(users)}, which are not on this cluster",
            f"rename that file, with agentvm:{SHARED} in those stacks; or give this cluster a project of its own",
        )
    return path


def _new_stack(project: Project, node: str) -> StackFiles:
    if (stack := StackFiles(project, node)).file.exists():
        raise InputError(
            f"{stack.file} exists already, and does not share this cluster's settings",
            f"add agentvm:{SHARED} to it, if it is that node's stack; or give the cluster a project of its own",
        )
    return stack


def _say_what_the_token_lacks(api: Api, members: Sequence[Member], *, firewall_off: bool) -> None:
    hosts = [(each.stack.host, each.stack) for each in members if isinstance(each.stack.host, ProxmoxHostSpec)]
    found = (gap for host, stack in hosts for gap in privileges.gaps(api, host, stack, firewall_off=firewall_off))
    if gaps := list(dict.fromkeys(found)):
        print(printable(f"\nThe token lacks {'; '.join(map(str, gaps))}."))
        print(printable(f"Before `up`, {privileges.remedy(api, gaps, hosts[0][0].files)}"))


def _secrets_to_copy(members: Sequence[_Sibling]) -> dict[str, str]:
    """Return the secrets that all of the cluster's stacks have. Any other was not meant for every node."""
    if not members:
        return {}
    names = set.intersection(*(set(secret_store.names(each.files)) for each in members))
    try:
        first, *others = (secret_store.read(Engine(each.files), dict.fromkeys(names, "init")) for each in members)
    except AgentvmError as error:
        progress.say(f"warning: the other stacks' secrets were not copied: {error.cause}")
        return {}
    same = {name: value for name, value in sorted(first.items()) if all(each[name] == value for each in others)}
    if same:
        print(f"Copying the secrets that the other stacks have in common: {', '.join(same)}.")
    return same


def _write(stack: StackFiles, member: Member, token: str, pin: Certificate | None, secrets: dict[str, str]) -> None:
    assert isinstance(member.stack.host, ProxmoxHostSpec)
    if pin:
        files.write(tls.pinned_ca(stack), ca.pem(pin))
    scaffold.create(stack, member.content)
    init.bind(stack, member.stack.host.endpoint, token)
    for name, value in secrets.items():
        secret_store.write(Engine(stack), name, value)

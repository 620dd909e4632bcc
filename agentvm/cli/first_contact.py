"""The dialogue of `init --host proxmox`. Nothing is written until all of it has gone well."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import typer
from cryptography.x509 import Certificate

from agentvm import files
from agentvm.cli import dialogue, typed
from agentvm.engine import secrets
from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import TOKEN_VARIABLE, Engine
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.hosts.proxmox import ca, destinations, discover, privileges, tls
from agentvm.hosts.proxmox.api import TOKEN_FIX, Api
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.operations import setup
from agentvm.project import Project, StackFiles, scaffold
from agentvm.spec import ProxmoxHostSpec, Stack, parse_stack, read_settings
from agentvm.text import printable

_WHERE_TO_LOOK = "`pvenode cert info` on the node shows it, for pveproxy-ssl.pem if there is one, else for pve-ssl.pem"


@dataclass(frozen=True)
class Options:
    """What the command line has settled already."""

    endpoint: str | None
    fingerprint: str | None
    ca_file: Path | None
    node: str | None
    enable_firewall: bool | None
    answers: Mapping[str, str | None]  # To the questions about the node, by flag.


def run(stack: StackFiles, options: Options) -> None:
    answers = dialogue.Dialogue(options.answers)
    siblings = _siblings(stack.project)
    given = os.environ.get(TOKEN_VARIABLE)
    if not given:
        secrets.refuse_empty(stack)  # Now, before a token that Proxmox shows only once has been typed.
        _say("For a token with no more rights than agentvm needs, run these as root on the node:\n")
        _say("\n".join(privileges.token_commands()) + "\n")
    endpoint = dialogue.endpoint(options.endpoint)

    # Whom to trust is settled before the token is even asked for.
    pin = _given_ca(endpoint, options.ca_file, stack)
    accepted = _accepted_certificate(endpoint, options.fingerprint, vouched=bool(pin))
    token = given or typed.token()
    if given:
        destinations.require_cluster(given, endpoint, accepted or pin)
    if accepted:
        pin = ca.fetch(endpoint, token, accepted)
    if pin:
        _say(f"Pinning the CA {pin.subject.rfc4514_string()}\n  SHA-256 {ca.fingerprint(pin)}")

    with ExitStack() as resources:
        api = Api(endpoint, token, resources.enter_context(ca.as_file(pin)) if pin else None)
        proposal = discover.propose(api, answers, node=options.node, siblings=siblings)
        _say("\n".join(["", *proposal.notes, ""]))
        consent = _firewall_consent(api, proposal.host, options.enable_firewall)
        content = proposal.render(enable_firewall=consent)
        spec = parse_stack(read_settings(content.encode()))
        if gaps := privileges.gaps(api, proposal.host, spec, firewall_off=consent is not None):
            _say(f"The token lacks {'; '.join(map(str, gaps))}.")
            _say(f"Before `up`, {privileges.remedy(api, gaps, proposal.host.files)}")

        with _alone_in(stack.project.root):
            # Another `init` may have finished while this one waited for an answer.
            scaffold.new_stack(stack.project.root, stack.name)
            if (latest := _siblings(stack.project)) != siblings:
                proposal = discover.propose(api, answers, node=options.node, siblings=latest)
                content = proposal.render(enable_firewall=consent)
            if pin:
                files.write(tls.pinned_ca(stack), ca.pem(pin))
            scaffold.create(stack, content)
    destinations.bind(stack, destination := destinations.Destination.of(endpoint, tls.pinned_ca(stack)))
    destinations.allow_token(token, destination)
    if not given:
        _keep(stack, token)


def _given_ca(endpoint: str, file: Path | None, stack: StackFiles) -> Certificate | None:
    """The one named, or one that the user has put in the pin's place."""
    pinned = tls.pinned_ca(stack)
    if not (file or pinned.exists()):
        return None
    ca.verify(endpoint, authority := ca.read(file or pinned))
    return authority


def _accepted_certificate(endpoint: str, fingerprint: str | None, *, vouched: bool) -> Certificate | None:
    """The node's certificate, on the user's word. None where a CA that is trusted already vouches for it."""
    certificate = ca.presented(endpoint)
    _refuse_other(endpoint, certificate, fingerprint)
    if vouched or ca.system_trusts(endpoint):
        return None
    accept(endpoint, certificate, fingerprint, "with --fingerprint")
    return certificate


def _refuse_other(endpoint: str, certificate: Certificate, fingerprint: str | None) -> None:
    if fingerprint and not ca.has_fingerprint(certificate, fingerprint):
        raise FailedError(
            f"{endpoint} shows a certificate with another fingerprint, {ca.fingerprint(certificate)}",
            f"give the node's own, not its CA's: {_WHERE_TO_LOOK}",
        )


def accept(endpoint: str, certificate: Certificate, fingerprint: str | None, how: str) -> None:
    """Returns only on the user's word. `how` says how to give that without a terminal."""
    _refuse_other(endpoint, certificate, fingerprint)
    ca.verify(endpoint, certificate)
    if not fingerprint:
        # Not its subject: an impostor could spell the genuine fingerprint there.
        _say(f"{endpoint} shows a certificate with the fingerprint\n  {ca.fingerprint(certificate)}\n{_WHERE_TO_LOOK}.")
        if not (dialogue.has_terminal() and typer.confirm("Is that the same fingerprint?")):
            raise InputError(
                "the certificate was not accepted, so the token was not sent",
                f"compare the fingerprint and pass it {how}, or pass the cluster's CA with --ca-file",
            )


def _firewall_consent(api: Api, host: ProxmoxHostSpec, answer: bool | None) -> bool | None:
    """None where the firewall is on already."""
    datacenter = Datacenter(api, host.model_copy(update={"enable_firewall": True}))
    if datacenter.is_on():
        return None
    try:
        wakes = datacenter.review()
    except InputError as refusal:
        _say(f"Before `up`: {refusal}")
        return False
    _say("The datacenter firewall is off, and no guest is filtered without it. `up` can turn it on, with the hosts'")
    _say("input policy at ACCEPT, so that you and their services stay reachable.")
    if wakes:
        _say(f"Note that {wakes}.")
    if answer is None:
        answer = dialogue.has_terminal() and typer.confirm("May `up` turn it on?")
    if not answer:
        _say("`up` will stop until it is on, or the stack says `enable_firewall: true`.")
    return answer


def _keep(stack: StackFiles, token: str) -> None:
    try:
        if not find_pulumi():
            setup.install_pulumi()
        engine = Engine(stack)
        engine.select()
        engine.set_secret("agentvm:token", token)
    except AgentvmError as error:
        raise FailedError(f"{stack.file.name} is written, but without the token: {error.cause}", TOKEN_FIX) from None
    _say("The token is kept, encrypted, as the secret agentvm:token.")


def _siblings(project: Project) -> list[Stack]:
    """The project's other Proxmox stacks. One that cannot be read still has its ids and addresses."""
    stacks = []
    for other in (StackFiles(project, name) for name in project.stack_names()):
        try:
            stacks.append(other.load())
        except InputError as error:
            if b"endpoint" in other.file.read_bytes():
                cause = f"the ids and addresses that the stack {other.name} takes are not known. {error.cause}"
                raise InputError(cause, error.fix) from None
    return [stack for stack in stacks if isinstance(stack.host, ProxmoxHostSpec)]


@contextmanager
def _alone_in(directory: Path) -> Iterator[None]:
    """Keep any other `init` from writing to this project. The directory itself is locked, so no file is left."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a directory, and the stacks are read again all the same.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _say(text: str) -> None:
    print(printable(text))

"""The dialogue of `init --host proxmox`. Nothing is written until all of it has gone well."""

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import typer
from cryptography.x509 import Certificate

from agentvm import files
from agentvm.cli import typed
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.hosts.proxmox import ca, discover, privileges, tls
from agentvm.hosts.proxmox.api import TOKEN_FIX, Api
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.project import Project, StackFiles, scaffold
from agentvm.project.engine import TOKEN_VARIABLE, Engine, find_pulumi
from agentvm.spec import ProxmoxHostSpec, Stack, parse_stack, read_settings, values
from agentvm.text import printable
from agentvm.workstation import setup

_WHERE_TO_LOOK = "`pvenode cert info` on the node shows it, for pveproxy-ssl.pem if there is one, else for pve-ssl.pem"


@dataclass(frozen=True)
class Answers:
    """What the command line has settled already."""

    endpoint: str | None
    fingerprint: str | None
    ca_file: Path | None
    node: str | None
    workstations: list[str]
    enable_firewall: bool | None


def run(stack: StackFiles, answers: Answers) -> None:
    workstations = [typed.value("--workstation", values.Range, entry) for entry in answers.workstations]
    given = os.environ.get(TOKEN_VARIABLE)
    if not given:
        _say("For a token with no more rights than agentvm needs, run these as root on the node:\n")
        _say("\n".join(privileges.token_commands()) + "\n")
    endpoint = typed.value("the endpoint", values.Endpoint, answers.endpoint or _ask_endpoint())

    # Whom to trust is settled before the token is even asked for.
    pin = _given_ca(endpoint, answers.ca_file, stack)
    accepted = _accepted_certificate(endpoint, answers.fingerprint, vouched=bool(pin))
    token = given or typed.token()
    if accepted:
        pin = ca.fetch(endpoint, token, accepted)
    if pin:
        _say(f"Pinning the CA {pin.subject.rfc4514_string()}\n  SHA-256 {ca.fingerprint(pin)}")

    with ExitStack() as resources:
        api = Api(endpoint, token, resources.enter_context(ca.as_file(pin)) if pin else None)
        proposal = discover.propose(
            api, node=answers.node, workstations=workstations, siblings=_siblings(stack.project)
        )
        consent = _firewall_consent(api, proposal.host, answers.enable_firewall)
        content = proposal.render(enable_firewall=consent)
        spec = parse_stack(read_settings(content.encode()))
        if gaps := privileges.gaps(api, proposal.host, spec, firewall_off=consent is not None):
            _say(f"The token lacks {'; '.join(map(str, gaps))}.")
            _say(f"Before `up`, {privileges.remedy(api, gaps, proposal.host.files)}")

    if pin:
        files.write(tls.pinned_ca(stack), ca.pem(pin))
    scaffold.create(stack, content)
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
        if not (_has_terminal() and typer.confirm("Is that the same fingerprint?")):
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
        answer = _has_terminal() and typer.confirm("May `up` turn it on?")
    if not answer:
        _say("`up` will stop until it is on, or the stack says `enable_firewall: true`.")
    return answer


def _ask_endpoint() -> str:
    if not _has_terminal():
        raise InputError("there is no terminal to ask for the endpoint", "pass --endpoint https://ADDRESS:8006")
    return str(typer.prompt("Address of Proxmox's web interface"))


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
    stacks = []
    for name in project.stack_names():
        with suppress(InputError):
            stacks.append(StackFiles(project, name).load())
    return [stack for stack in stacks if isinstance(stack.host, ProxmoxHostSpec)]


def _has_terminal() -> bool:
    return sys.stdin.isatty()


def _say(text: str) -> None:
    print(printable(text))

"""Creating a Proxmox stack by querying the node and asking the user. Nothing is written until the last answer."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.x509 import Certificate

from agentvm import files
from agentvm.engine import passphrases
from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import TOKEN_VARIABLE, Engine
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.api import TOKEN_FIX, Api
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.proxmox.discovery.proposal import propose
from agentvm.hosts.proxmox.trust import ca, destinations, tls
from agentvm.operations import consent, prompts, setup, trust
from agentvm.project import Project, StackFiles, scaffold
from agentvm.spec import ProxmoxHostSpec, Stack, parse_stack, read_settings
from agentvm.text import printable


@dataclass(frozen=True)
class InitOptions:
    """The answers that were given on the command line."""

    endpoint: str | None
    fingerprint: str | None
    ca_file: Path | None
    node: str | None
    enable_firewall: bool | None
    answers: Mapping[str, str | None]  # The keys are flags, such as `--bridge`.


def create_proxmox_stack(stack: StackFiles, options: InitOptions) -> None:
    answers = prompts.TerminalAnswers(options.answers)
    other_stacks = other_proxmox_stacks(stack.project)
    endpoint, token, pin = contact(stack, options, tls.pinned_ca(stack))
    with ExitStack() as resources:
        api = Api(endpoint, token, resources.enter_context(ca.as_file(pin)) if pin else None)
        proposal = propose(api, answers, node=options.node, siblings=list(other_stacks.values()))
        _print_safely("\n".join(["", *proposal.notes, ""]))
        enable_firewall = ask_to_enable_firewall(api, proposal.host, options.enable_firewall)
        content = proposal.render(enable_firewall=enable_firewall)
        spec = parse_stack(read_settings(content.encode()))
        if gaps := privileges.gaps(api, proposal.host, spec, firewall_off=enable_firewall is not None):
            _print_safely(f"The token lacks {'; '.join(map(str, gaps))}.")
            _print_safely(f"Before `up`, {privileges.remedy(api, gaps, proposal.host.files)}")

        with lock_directory(stack.project.root):
            # Another `init` may have taken this name, or these VMIDs and addresses, while the user was answering.
            scaffold.new_stack(stack.project.root, stack.name)
            if (latest := other_proxmox_stacks(stack.project)) != other_stacks:
                proposal = propose(api, answers, node=options.node, siblings=list(latest.values()))
                content = proposal.render(enable_firewall=enable_firewall)
            if pin:
                files.write(tls.pinned_ca(stack), ca.pem(pin))
            scaffold.create(stack, content)
    bind(stack, endpoint, token)
    if not os.environ.get(TOKEN_VARIABLE):
        _print_safely("The token is kept, encrypted, as the secret agentvm:token.")


def contact(stack: StackFiles, options: InitOptions, saved_pin: Path | None) -> tuple[str, str, Certificate | None]:
    """Return the endpoint, the token and the CA to pin, which is None if the system's roots are enough."""
    env_token = os.environ.get(TOKEN_VARIABLE)
    if not env_token:
        passphrases.refuse_empty(stack)  # Check this now, as Proxmox shows the token's secret only once.
        _print_safely("For a token with no more rights than agentvm needs, run these as root on the node:\n")
        _print_safely("\n".join(privileges.token_commands()) + "\n")
    endpoint = prompts.ask_endpoint(options.endpoint)

    # The certificate is checked before the token is asked for, so the token cannot go to an impostor.
    pin = _read_supplied_ca(endpoint, options.ca_file, saved_pin)
    accepted = _confirm_certificate(endpoint, options.fingerprint, has_ca=bool(pin))
    token = env_token or prompts.ask_token()
    if env_token:
        destinations.require_cluster(env_token, endpoint, accepted or pin)
    if accepted:
        pin = ca.fetch(endpoint, token, accepted)
    if pin:
        _print_safely(f"Pinning the CA {pin.subject.rfc4514_string()}\n  SHA-256 {ca.fingerprint(pin)}")
    return endpoint, token, pin


def bind(stack: StackFiles, endpoint: str, token: str) -> None:
    """Tie a new stack and the token to their node, and store the token unless it is from the environment."""
    destinations.bind(stack, destination := destinations.Destination.from_pin(endpoint, tls.pinned_ca(stack)))
    destinations.allow_token(token, destination)
    if not os.environ.get(TOKEN_VARIABLE):
        _store_token(stack, token)


def _read_supplied_ca(endpoint: str, file: Path | None, saved: Path | None) -> Certificate | None:
    """Return the CA from --ca-file, or else the one saved for this stack, if any. Verify the node against that CA."""
    if not (file := file or (saved if saved and saved.exists() else None)):
        return None
    ca.verify(endpoint, authority := ca.read(file))
    return authority


def _confirm_certificate(endpoint: str, fingerprint: str | None, *, has_ca: bool) -> Certificate | None:
    """Have the user accept the node's certificate, and return it. Return None if a trusted CA already signed it."""
    certificate = ca.server_certificate(endpoint)
    trust.check_fingerprint(endpoint, certificate, fingerprint)
    if has_ca or ca.system_trusts(endpoint):
        return None
    trust.require_acceptance(endpoint, certificate, fingerprint, "with --fingerprint")
    return certificate


def ask_to_enable_firewall(api: Api, host: ProxmoxHostSpec, answer: bool | None) -> bool | None:
    """Return whether `up` may turn the datacenter firewall on, or None if it is on already."""
    datacenter = Datacenter(api, host.model_copy(update={"enable_firewall": True}))
    if datacenter.is_on():
        return None
    try:
        side_effects = datacenter.check_turn_on()
    except InputError as refusal:
        _print_safely(f"Before `up`: {refusal}")
        return False
    print("The datacenter firewall is off, and no guest is filtered without it. `up` can turn it on, with the hosts'")
    print("input policy at ACCEPT, so that you and their services stay reachable.")
    if side_effects:
        _print_safely(f"Note that {side_effects}.")
    if answer is None:
        answer = consent.confirm("May `up` turn it on?")
    if not answer:
        _print_safely("`up` will stop until it is on, or the stack says `enable_firewall: true`.")
    return answer


def _store_token(stack: StackFiles, token: str) -> None:
    try:
        if not find_pulumi():
            setup.install_pulumi()
        engine = Engine(stack)
        engine.select()
        engine.set_secret("agentvm:token", token)
    except AgentvmError as error:
        raise FailedError(f"{stack.file.name} is written, but without the token: {error.cause}", TOKEN_FIX) from None


def other_proxmox_stacks(project: Project) -> dict[StackFiles, Stack]:
    """Return the project's Proxmox stacks. Raise if one is invalid, as the VMIDs and addresses it uses are unknown."""
    stacks = {}
    for other in (StackFiles(project, name) for name in project.stack_names()):
        try:
            stacks[other] = other.load()
        except InputError as error:
            if b"endpoint" in other.file.read_bytes():
                cause = f"the ids and addresses that the stack {other.name} takes are not known. {error.cause}"
                raise InputError(cause, error.fix) from None
    return {other: stack for other, stack in stacks.items() if isinstance(stack.host, ProxmoxHostSpec)}


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Keep any other `init` from writing to this project. Locking the directory itself leaves no lock file."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a directory, so there `init` goes on without the lock.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _print_safely(text: str) -> None:
    print(printable(text))

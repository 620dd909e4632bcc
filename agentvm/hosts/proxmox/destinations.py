"""Where a token may go. The endpoint and the CA are in git, so a pull can change them, and a clone can name any.

Two records are kept outside the repository: a stack's, of the node that it is on, and one for each token, under its
digest, of the nodes that have taken it. A stack or a token with no record yet gets one at its first answer.
"""

import hashlib
import os
import re
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs
from cryptography import x509
from pydantic import BaseModel, ValidationError

from agentvm import files, formats
from agentvm.engine import backends, binding
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.engine.state import Location
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.hosts.proxmox import ca, tags, tls
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.project import StackFiles, program
from agentvm.project.keys import Identity


class Destination(BaseModel, frozen=True):
    endpoint: str
    ca: str | None  # All of the pinned file without its white space, since it may hold several. None with no pin.

    @classmethod
    def of(cls, endpoint: str, ca_file: Path | None) -> "Destination":
        return cls(endpoint=endpoint, ca=_squeezed(ca_file) if ca_file and ca_file.exists() else None)

    def __str__(self) -> str:
        if self.ca is None:
            return f"{self.endpoint} with no pinned CA"
        fingerprints = " and ".join(map(ca.fingerprint, self.authorities()))
        return f"{self.endpoint} with {f'the CA {fingerprints}' if fingerprints else 'a pin that is damaged'}"

    def has_the_ca_of(self, other: "Destination") -> bool:
        """The system's roots vouch for anybody's server, so they do not make two endpoints one cluster."""
        return self == other or (self.ca is not None and self.ca == other.ca)

    def authorities(self) -> list[x509.Certificate]:
        try:
            bodies = re.findall(r"-----BEGINCERTIFICATE-----([^-]+)-----END", self.ca or "")
            return [x509.load_der_x509_certificate(b64decode(body)) for body in bodies]
        except ValueError:
            return []


class _Record(BaseModel):
    version: Literal[1] = 1
    destinations: list[Destination]


def client(stack: StackFiles, endpoint: str, token: str) -> Api:
    """Return a client for the stack's node, if that is where the token may go."""
    api = Api(endpoint, token, tls.pinned_ca(stack))
    destination = require(stack, endpoint, token)

    def note() -> None:
        allow_token(token, destination)
        if stack.used and not _read(_stack_record(stack)):
            bind(stack, destination)

    api.on_first_answer = note
    return api


def require_cluster(token: str, endpoint: str, trusted: x509.Certificate | None) -> None:
    """For an endpoint that the user has just typed, and the token that the shell happens to have.

    `trusted` is the CA or the certificate that the connection will go by. Any node of the token's cluster will do.
    """
    known = of_token(token)
    authorities = [authority for each in known for authority in each.authorities()]
    is_in_cluster = trusted and any(each == trusted or ca.signed(each, trusted) for each in authorities)
    if known and not is_in_cluster and endpoint not in [each.endpoint for each in known]:
        raise InputError(
            f"the token in {TOKEN_VARIABLE} was not sent to {endpoint}, as it is for {known[-1]}",
            "set the variable to this node's token, or unset it",
        )


def require(stack: StackFiles, endpoint: str, token: str | None = None) -> Destination:
    destination, bound = Destination.of(endpoint, tls.pinned_ca(stack)), of_stack(stack)
    trust = f"`agentvm trust --stack {stack.name}`"
    if bound and destination != bound:
        if bound == Destination.of(getattr(stack.load().host, "endpoint", ""), tls.pinned_ca(stack)):
            cause = f"{stack.name} has moved to {bound.endpoint}, and Pulumi's state still has {endpoint}"
            raise InputError(cause, "run `agentvm up`, which mends the state")
        raise InputError(
            f"no token was sent, as {stack.name} is bound to {bound}, and its files now name {destination}",
            f"undo the change to host.endpoint or stacks/{tls.pinned_ca(stack).name}; if it is meant, run {trust}",
        )
    # Two stacks that are each bound to a node of one cluster may share a token.
    if token and not (may_go(token, destination) or (bound and any(map(bound.has_the_ca_of, of_token(token))))):
        raise InputError(
            f"the token was not sent, as it is for {of_token(token)[-1]}, and {stack.name} names {destination}",
            f"if it is another node's, unset {TOKEN_VARIABLE}; if it is for this one too, run {trust}",
        )
    return destination


def may_go(token: str, destination: Destination) -> bool:
    return destination in (of_token(token) or [destination])


def of_token(token: str) -> list[Destination]:
    return _read(_token_record(token))


def allow_token(token: str, destination: Destination) -> None:
    if destination not in (known := of_token(token)):
        _write(_token_record(token), [*known, destination])


def of_stack(stack: StackFiles) -> Destination | None:
    if recorded := _read(_stack_record(stack)):
        return recorded[0]
    if found := _as_last_used(stack):
        bind(stack, found)
    return found


def bind(stack: StackFiles, destination: Destination) -> None:
    _write(_stack_record(stack), [destination])


def move(stack: StackFiles, endpoint: str, token: str | None) -> None:
    """Bind the stack and its token to that endpoint and today's pin, which the user has accepted."""
    bound, now = of_stack(stack), Destination.of(endpoint, tls.pinned_ca(stack))
    is_far = bound and bound.endpoint != endpoint and not bound.has_the_ca_of(now)
    if bound and is_far and stack.has_made_machines and not _has_machines(stack, endpoint, token) and _answers(bound):
        # They would show as absent, and `down` would forget them while they run.
        raise InputError(
            f"{stack.name} stays bound to {bound.endpoint}, which still answers, as {endpoint} shows none of its VMs",
            "restore host.endpoint and the pin from git, and run `agentvm down` before you change to another cluster",
        )
    bind(stack, now)
    if token:
        allow_token(token, now)


def _has_machines(stack: StackFiles, endpoint: str, token: str | None) -> bool:
    with suppress(ApiError):
        listed = Api(endpoint, token, tls.pinned_ca(stack)).get("/cluster/resources", type="vm") if token else []
        return any(tags.owner_tag(Identity(stack).owner) in tags.tags_of(vm) for vm in listed)
    return False


def _answers(destination: Destination) -> bool:
    """Only a handshake is sent."""
    with suppress(UnreachableError):
        shown = ca.presented(destination.endpoint)
        return not destination.ca or any(each == shown or ca.signed(each, shown) for each in destination.authorities())
    return False


def _stack_record(stack: StackFiles) -> Path:
    return stack.private("node.json")


def _as_last_used(stack: StackFiles) -> Destination | None:
    """For a stack from before there were records: the endpoint in its state, and the CA that Pulumi last had."""
    if not stack.used:
        return None
    claim = None
    with suppress(AgentvmError):
        bound = binding.recorded(stack)
        backend = bound.backend if bound else (backends.named(stack.project) or (backends.OWN,))[0]
        for each in dict.fromkeys([backends.OWN, backend]):
            location = Location(stack.project, each, program.read(stack.project).name, stack.name)
            # Only where that takes no Pulumi, which daily commands do without.
            if location.file and (state := location.read()) and state.is_of(stack):
                claim = state.claim
    if not (claim and (endpoint := claim["on"].get("endpoint"))):
        return None
    now = Destination.of(endpoint, tls.pinned_ca(stack))
    if not (bundle := tls.bundle_file(stack)).exists() or (now.ca and _squeezed(bundle).endswith(now.ca)):
        return now
    return Destination(endpoint=endpoint, ca="".join(_squeezed(bundle).rpartition("-----BEGIN")[1:]))


def _token_record(token: str) -> Path:
    digest = hashlib.sha256(os.fsencode(token.strip().rpartition("=")[2])).hexdigest()
    return platformdirs.user_state_path("agentvm") / "tokens" / f"{digest}.json"


def _read(path: Path) -> list[Destination]:
    try:
        return _Record.model_validate_json(formats.read(path)).destinations
    except FileNotFoundError:
        return []
    except ValidationError:
        fix = "see that host.endpoint and the pinned CA are your node's, and then delete this file"
        raise InputError(f"{path}, which says where a token may go, is damaged", fix) from None


def _write(path: Path, destinations: list[Destination]) -> None:
    files.write(path, _Record(destinations=destinations).model_dump_json(indent=2) + "\n", 0o600)


def _squeezed(path: Path) -> str:
    return "".join(path.read_text(errors="replace").split())

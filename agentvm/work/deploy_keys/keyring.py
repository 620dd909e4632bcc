"""What can be asked of a guest about its keys. Every answer is bounded, and checked before it is believed."""

import re
from collections.abc import Sequence

from agentvm import data, process
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest import payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.connection import ADMIN
from agentvm.guest.ssh.transport import Transport, answer_of, nonsense
from agentvm.spec import Machine
from agentvm.spec.values import BadValueError
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys import forge, routes
from agentvm.work.deploy_keys.record import DeployKey, public_key, ssh_port

_LONGEST_ANSWER = 256 << 10
_CLONE_TIMEOUT = 3600
_MOST_HOST_KEYS = 8
_DENIED = re.compile(rb"(?i)permission denied \(|repository not found|could not be found|unauthorized|access denied")
_CUT_OFF = re.compile(rb"(?i)kex_exchange|banner exchange|connect to host|resolve hostname|connection (closed|reset)")


def ask(guest: Transport, command: Sequence[str], stdin: bytes = b"", timeout: float = 300) -> process.Result:
    return transport.ask(guest, command, stdin, limit=_LONGEST_ANSWER, timeout=timeout)


def make_key(guest: Transport, alias: str) -> str:
    """Returns the public half. A key that is there already stays."""
    public = public_key(_call(guest, "make_key", alias))
    if not public or not public.startswith("ssh-ed25519 "):
        raise nonsense(guest)
    return public


def keep_only(guest: Transport, keys: Sequence[DeployKey]) -> list[DeployKey]:
    """Delete every other key, and return those of these that the guest lacks."""
    lines = _call(guest, "keep_only", *(key.alias for key in keys)).splitlines()
    held = {alias: public for alias, _, public in (line.partition(" ") for line in lines)}
    return [key for key in keys if public_key(held.get(key.alias, "")) != key.public]


def write_routes(deployment: Deployment, machine: Machine, keys: Sequence[DeployKey]) -> None:
    admin = deployment.connect(machine, ADMIN)
    answer_of(admin, ask(admin, payload.UNPACK, payload.archive(routes.route_files(keys))))


def is_free_for(guest: Transport, name: str, url: RepoUrl) -> bool:
    """Whether ~/work/NAME is unused, or is a clone of this repository."""
    found, _, origin = _call(guest, "look_at", name).strip().partition(" ")
    try:
        return found == "free" or RepoUrl.parse(origin).identity.lower() == url.identity.lower()
    except BadValueError:
        return False


def scan_host_keys(guest: Transport, url: RepoUrl) -> list[str]:
    scanned = ask(guest, ["ssh-keyscan", "-T", "30", "-p", str(ssh_port(url)), url.host]).stdout
    if not (keys := forge.host_keys_in(scanned.decode(errors="replace"))):
        raise _cut_off(guest, url, "it showed no host key")
    return keys[:_MOST_HOST_KEYS]


def clone(guest: Transport, key: DeployKey) -> bool:
    """False if the forge does not accept the key. A clone that is there already is left as it is."""
    url = key.repository
    result = ask(guest, _command("clone", key.name, routes.clone_url(url), key.alias), timeout=_CLONE_TIMEOUT)
    if result.returncode and b"Host key verification failed" in result.stderr:
        raise FailedError(
            f"{url.host} showed {guest.alias} a host key other than the pinned one",
            "compare it with the forge's published one, correct ~/.ssh/known_hosts here, and run this again",
        )
    if result.returncode and _DENIED.search(result.stderr):
        return False
    if result.returncode and _CUT_OFF.search(result.stderr):
        raise _cut_off(guest, url, transport.said(result))
    outcome = answer_of(guest, result).strip()
    if outcome == b"unrouted":
        raise FailedError(
            f"git in {guest.alias} would not use the key for {url.identity}",
            "run `agentvm up`, and look for an `insteadOf` in the guest's ~/.gitconfig",
        )
    if outcome not in (b"cloned", b"present"):
        raise nonsense(guest)
    return True


def _command(*arguments: str) -> list[str]:
    return ["bash", "-c", (data.CLOUD_INIT / "keys/keyring.sh").read_text(), "keyring", *arguments]


def _call(guest: Transport, *arguments: str) -> str:
    return answer_of(guest, ask(guest, _command(*arguments))).decode(errors="replace")


def _cut_off(guest: Transport, url: RepoUrl, detail: str) -> UnreachableError:
    return UnreachableError(
        f"{guest.alias} does not reach {url.host} by SSH: {detail}",
        f"see `agentvm log --denied`; if firewall/forges/ lacks this forge, {forge.ranges_fix(url)}",
    )

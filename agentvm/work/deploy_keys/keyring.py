"""Manages the deploy keys inside a guest, and the SSH and git settings that select a key for each repository.

The guest's replies are untrusted, so each is limited in size and validated.
"""

import re
import string
from collections.abc import Sequence

from agentvm import data, process, progress, templates
from agentvm.errors import FailedError, UnreachableError
from agentvm.guest import payload
from agentvm.guest.deployment import Deployment
from agentvm.guest.machine_records import forget_sign_in
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.guest.ssh.transport import Transport, bad_reply, checked_output
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.spec.values import BadValueError
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys import forge, record
from agentvm.work.deploy_keys.record import DeployKey, public_key, ssh_port

_MAX_REPLY_BYTES = 256 << 10
_CLONE_TIMEOUT = 3600
_MAX_HOST_KEYS = 8
_DENIED = re.compile(rb"(?i)permission denied \(|repository not found|could not be found|unauthorized|access denied")
_NO_ROUTE = re.compile(rb"(?i)kex_exchange|banner exchange|connect to host|resolve hostname|connection (closed|reset)")
_KNOWN_HOSTS = "etc/agentvm/deploy-keys/known_hosts"
_NAME_CHARACTERS = string.ascii_letters + string.digits + "-_."


def run_in_guest(guest: Transport, command: Sequence[str], stdin: bytes = b"", timeout: float = 300) -> process.Result:
    return transport.capture(guest, command, stdin, limit=_MAX_REPLY_BYTES, timeout=timeout)


def make_key(guest: Transport, alias: str) -> str:
    """Create a key pair in the guest, unless it exists, and return the public key."""
    public = public_key(_call_script(guest, "make_key", alias))
    if not public or not public.startswith("ssh-ed25519 "):
        raise bad_reply(guest)
    return public


def _keep_only(guest: Transport, keys: Sequence[DeployKey]) -> list[DeployKey]:
    """Delete every deploy key in the guest except `keys`, and return those of `keys` that the guest lacks."""
    lines = _call_script(guest, "keep_only", *(key.alias for key in keys)).splitlines()
    present = {alias: public for alias, _, public in (line.partition(" ") for line in lines)}
    return [key for key in keys if public_key(present.get(key.alias, "")) != key.public]


def install_key_settings(deployment: Deployment, machine: Machine, keys: Sequence[DeployKey]) -> None:
    """Install the root-owned SSH and git settings that make each repository use its own key."""
    ssh_config = templates.render(data.CLOUD_INIT / "keys/ssh_config.j2", keys=keys, known_hosts=_KNOWN_HOSTS)
    texts = {
        _KNOWN_HOSTS: "".join(f"{key.alias} {host_key}\n" for key in keys for host_key in key.host_keys),
        "etc/ssh/ssh_config.d/agentvm-deploy-keys.conf": ssh_config,
        "etc/agentvm/deploy-keys/gitconfig": "".join(
            f'[url "{target}"] insteadOf = "{typed}"\n' for typed, target in _url_rewrites(keys).items()
        ),
    }
    archive = payload.archive({path: text.encode() for path, text in texts.items()})
    admin = deployment.connect(machine, ADMIN)
    checked_output(admin, run_in_guest(admin, payload.UNPACK, archive))


def can_clone_into(guest: Transport, name: str, url: RepoUrl) -> bool:
    """Return whether ~/work/NAME is unused, or is already a clone of this repository."""
    state, _, origin = _call_script(guest, "look_at", name).strip().partition(" ")
    try:
        return state == "free" or RepoUrl.parse(origin).identity.lower() == url.identity.lower()
    except BadValueError:
        return False


def scan_host_keys(guest: Transport, url: RepoUrl) -> list[str]:
    scanned = run_in_guest(guest, ["ssh-keyscan", "-T", "30", "-p", str(ssh_port(url)), url.host]).stdout
    if not (keys := forge.host_keys_in(scanned.decode(errors="replace"))):
        raise _unreachable_error(guest, url, "it showed no host key")
    return keys[:_MAX_HOST_KEYS]


def clone(guest: Transport, key: DeployKey) -> bool:
    """Clone the repository in the guest, unless it is there already. Return False if the forge rejects the key."""
    url = key.repository
    ssh_url = url.text if url.scheme == "ssh" else f"git@{url.host}:{url.path}.git"
    result = run_in_guest(guest, _script_command("clone", key.name, ssh_url, key.alias), timeout=_CLONE_TIMEOUT)
    if result.returncode and b"Host key verification failed" in result.stderr:
        raise FailedError(
            f"{url.host} showed {guest.alias} a host key other than the pinned one",
            "compare it with the forge's published one, correct ~/.ssh/known_hosts here, and run this again",
        )
    if result.returncode and _DENIED.search(result.stderr):
        return False
    if result.returncode and _NO_ROUTE.search(result.stderr):
        raise _unreachable_error(guest, url, transport.error_summary(result))
    outcome = checked_output(guest, result).strip()
    if outcome == b"unrouted":
        raise FailedError(
            f"git in {guest.alias} would not use the key for {url.identity}",
            "run `agentvm up`, and look for an `insteadOf` in the guest's ~/.gitconfig",
        )
    if outcome not in (b"cloned", b"present"):
        raise bad_reply(guest)
    return True


def _script_command(*arguments: str) -> list[str]:
    return ["bash", "-c", (data.CLOUD_INIT / "keys/keyring.sh").read_text(), "keyring", *arguments]


def _call_script(guest: Transport, *arguments: str) -> str:
    return checked_output(guest, run_in_guest(guest, _script_command(*arguments))).decode(errors="replace")


def _unreachable_error(guest: Transport, url: RepoUrl, detail: str) -> UnreachableError:
    return UnreachableError(
        f"{guest.alias} does not reach {url.host} by SSH: {detail}",
        f"see `agentvm log --denied`; if firewall/forges/ lacks this forge, {forge.missing_ranges_fix(url)}",
    )


def revocations(files: StackFiles, guest: str) -> list[str]:
    """Return instructions for revoking each of the guest's recorded keys. The guest is not contacted."""
    return [forge.revocation(key) for key in record.read(files, guest).keys]


def forget(files: StackFiles, guest: str) -> None:
    """Mark all keys of a deleted guest as needing revocation, and delete its saved keys and sign-in."""
    record.sealed_keys_path(files, guest).unlink(missing_ok=True)
    forget_sign_in(files, guest)
    if record.read(files, guest).in_use:
        with record.editing(files, guest) as key_record:
            for key in key_record.keys:
                key.in_use = False


def reconcile(deployment: Deployment, machine: Machine) -> list[str]:
    """Make the guest's deploy keys match this computer's record. Return how to revoke each key that the guest lost.

    If a snapshot has brought back a removed key, that key is deleted again.
    """
    files, guest = deployment.files, machine.name
    if not record.read(files, guest).keys:
        return []
    with record.editing(files, guest) as key_record:
        missing = _keep_only(deployment.connect(machine, DEV), key_record.in_use)
        if record.sealed_keys_path(files, guest).exists():
            missing = []  # An encrypted copy of the keys was saved for a rollback, and will be restored.
        for key in missing:
            key.in_use = False
        install_key_settings(deployment, machine, key_record.in_use)
    return [forge.revocation(key) for key in missing]


def report_missing(deployment: Deployment, machine: Machine) -> None:
    for line in reconcile(deployment, machine):
        progress.say(f"{machine.name} has lost a key. {line}")


def _url_rewrites(keys: Sequence[DeployKey]) -> dict[str, str]:
    routed = {
        typed + ending: target + ending
        for key in keys
        for typed, target in _url_spellings(key.repository, key.alias).items()
        for ending in ("", ".git")
    }
    # git rewrites URLs by prefix, so the rule for `app` would also match `app-docs`. The longest match wins, so
    # prevent that with rules that map `app-`, `appa`, `appb` and so on to themselves.
    longer_names = [typed + following for typed in routed for following in _NAME_CHARACTERS]
    return dict(zip(longer_names, longer_names, strict=True)) | routed


def _url_spellings(url: RepoUrl, alias: str) -> dict[str, str]:
    """Map each common way to write the repository's URL to a URL that goes through the key's SSH alias."""
    user = url.user or "git"
    usual = (f"https://{url.host}/", f"{user}@{url.host}:", f"ssh://{user}@{url.host}/")
    given = url.text.rstrip("/").removesuffix(".git")
    spellings = dict.fromkeys([*(start + url.path for start in usual), given], f"{user}@{alias}:{url.path}")
    if url.scheme == "ssh":  # Keep the URL's form: the path is absolute in ssh://host/path, but not in host:path.
        spellings[given] = re.sub(rf"(?i)(?<=[@/]){re.escape(url.host)}(?=[:/])", alias, given, count=1)
    return spellings

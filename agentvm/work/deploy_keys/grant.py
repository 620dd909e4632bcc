"""Gives a guest a deploy key for a repository, and withdraws it."""

import re
import secrets
from collections.abc import Sequence

from agentvm import progress
from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import DEV
from agentvm.guest.ssh.transport import Transport
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.spec.values import BadValueError, quote
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys import carry_over, forge, keyring, record
from agentvm.work.deploy_keys.record import DeployKey


def grant(deployment: Deployment, machine: Machine, url: RepoUrl, name: str | None = None) -> DeployKey:
    """Return the guest's key for the repository, creating it if need be, and configure git in the guest to use it."""
    forge.require_reachable(deployment, machine.name, url)
    existing = _keys_for_repository(record.read(deployment.files, machine.name).in_use, url)
    name = name or (existing[0].name if existing else url.name)
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise InputError(f"{quote(name)} cannot name a clone", "give --name letters, digits, `-`, `_` and `.`")
    guest = deployment.connect(machine, DEV)
    if not keyring.can_clone_into(guest, name, url):
        raise InputError(f"~/work/{name} in {machine.name} holds something else", "choose another with --name")
    carry_over.resume(deployment, machine)
    keyring.report_missing(deployment, machine)
    with record.editing(deployment.files, machine.name) as key_record:
        host_keys = _choose_host_keys(deployment, guest, url, key_record.in_use)
        if same := _keys_for_repository(key_record.in_use, url):
            key = same[0]
            key.name, key.url, key.host_keys = name, url.text, host_keys
        else:
            public = keyring.make_key(guest, alias := f"deploy-key-{secrets.token_hex(6)}")
            fingerprint = record.fingerprint(public)
            key = DeployKey(
                alias=alias, name=name, url=url.text, public=public, fingerprint=fingerprint, host_keys=host_keys
            )
            key_record.keys.append(key)
        keyring.install_key_settings(deployment, machine, key_record.in_use)
    return key


def withdraw(files: StackFiles, guest: str, which: str) -> list[DeployKey]:
    """Mark the keys that match a name, fingerprint or URL as needing revocation. The guest is not contacted."""
    with record.editing(files, guest) as key_record:
        if not (keys := _matching_keys(key_record.keys, which)):
            raise InputError(f"{guest} has no deploy key for {quote(which)}", "see `agentvm repo list`")
        if len({key.repository.identity for key in keys if key.in_use}) > 1:
            raise InputError(f"several repositories are named {quote(which)}", "give the URL")
        for key in keys:
            key.in_use = False
    return keys


def forget_revoked(files: StackFiles, which: str) -> list[DeployKey]:
    """Delete the records of matching keys that the user has revoked, for every guest. Keys in use are kept."""
    forgotten = []
    for guest in record.guests(files):
        with record.editing(files, guest) as key_record:
            forgotten += [key for key in _matching_keys(key_record.keys, which) if not key.in_use]
            key_record.keys = [key for key in key_record.keys if key not in forgotten]
    if not forgotten:
        raise InputError(
            f"no key for {quote(which)} awaits revocation", "see `agentvm repo list`; `repo remove` comes first"
        )
    return forgotten


def _matching_keys(keys: Sequence[DeployKey], which: str) -> list[DeployKey]:
    if found := [key for key in keys if which in (key.name, key.fingerprint)]:
        return found
    try:
        return _keys_for_repository(keys, RepoUrl.parse(which))
    except BadValueError:
        return []


def _keys_for_repository(keys: Sequence[DeployKey], url: RepoUrl) -> list[DeployKey]:
    return [key for key in keys if key.repository.identity.lower() == url.identity.lower()]


def _choose_host_keys(deployment: Deployment, guest: Transport, url: RepoUrl, others: Sequence[DeployKey]) -> list[str]:
    # Prefer the git host's published keys, because the user's known_hosts may still have one that was withdrawn.
    if keys := (deployment.host.is_online() and forge.published_host_keys(url)) or forge.known_host_keys(url):
        return keys
    for other in others:
        if (other.repository.host, other.port) == (url.host, record.ssh_port(url)):
            return other.host_keys
    keys = keyring.scan_host_keys(guest, url)
    progress.say(
        f"{url.host} is not in your ~/.ssh/known_hosts and no published host key could be read, so {guest.alias} "
        "trusts these on first use. Compare them with the forge's own:"
    )
    for key in keys:
        progress.say(f"    {key.split()[0]} {record.fingerprint(key)}")
    return keys

"""Giving a guest a key for a repository, and taking it away."""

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
from agentvm.spec.values import BadValueError, shown
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys import carry_over, forge, keyring, record, upkeep
from agentvm.work.deploy_keys.record import DeployKey


def grant(deployment: Deployment, machine: Machine, url: RepoUrl, name: str | None = None) -> DeployKey:
    """The guest's key for the repository, ready for git to use. It is made only if there is none."""
    forge.require_way_out(deployment, machine.name, url)
    before = next(iter(_for_repository(record.read(deployment.files, machine.name).in_use, url)), None)
    name = name or (before.name if before else url.name)
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise InputError(f"{shown(name)} cannot name a clone", "give --name letters, digits, `-`, `_` and `.`")
    guest = deployment.connect(machine, DEV)
    if not keyring.is_free_for(guest, name, url):
        raise InputError(f"~/work/{name} in {machine.name} holds something else", "choose another with --name")
    carry_over.resume(deployment, machine)
    for line in upkeep.lost(deployment, machine):
        progress.say(f"{machine.name} has lost a key. {line}")
    with record.editing(deployment.files, machine.name) as held:
        host_keys = _host_keys(deployment, guest, url, held.in_use)
        if same := _for_repository(held.in_use, url):
            key = same[0]
            key.name, key.url, key.host_keys = name, url.text, host_keys
        else:
            public = keyring.make_key(guest, alias := f"deploy-key-{secrets.token_hex(6)}")
            fingerprint = record.fingerprint(public)
            key = DeployKey(
                alias=alias, name=name, url=url.text, public=public, fingerprint=fingerprint, host_keys=host_keys
            )
            held.keys.append(key)
        keyring.write_routes(deployment, machine, held.in_use)
    return key


def withdraw(files: StackFiles, guest: str, which: str) -> list[DeployKey]:
    """Mark the keys as to be revoked. `lost` then deletes them from the guest."""
    with record.editing(files, guest) as held:
        if not (keys := _named(held.keys, which)):
            raise InputError(f"{guest} has no deploy key for {shown(which)}", "see `agentvm repo list`")
        if len({key.repository.identity for key in keys if key.in_use}) > 1:
            raise InputError(f"several repositories are named {shown(which)}", "give the URL")
        for key in keys:
            key.in_use = False
    return keys


def strike_off(files: StackFiles, which: str) -> list[DeployKey]:
    """Drop keys that the user has revoked from the record of every guest. One in use stays."""
    struck = []
    for guest in record.guests(files):
        with record.editing(files, guest) as held:
            struck += [key for key in _named(held.keys, which) if not key.in_use]
            held.keys = [key for key in held.keys if key not in struck]
    if not struck:
        raise InputError(
            f"no key for {shown(which)} is to be revoked", "see `agentvm repo list`; `repo remove` comes first"
        )
    return struck


def _named(keys: Sequence[DeployKey], which: str) -> list[DeployKey]:
    if found := [key for key in keys if which in (key.name, key.fingerprint)]:
        return found
    try:
        return _for_repository(keys, RepoUrl.parse(which))
    except BadValueError:
        return []


def _for_repository(keys: Sequence[DeployKey], url: RepoUrl) -> list[DeployKey]:
    return [key for key in keys if key.repository.identity.lower() == url.identity.lower()]


def _host_keys(deployment: Deployment, guest: Transport, url: RepoUrl, others: Sequence[DeployKey]) -> list[str]:
    # What is published comes first: a known_hosts may still have a key that the forge has withdrawn.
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

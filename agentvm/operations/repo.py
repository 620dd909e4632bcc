"""Giving a guest a deploy key, and cloning a repository with it."""

from agentvm import progress
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import DEV
from agentvm.operations import consent, lock
from agentvm.spec import Machine
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys import forge, grant, keyring
from agentvm.work.deploy_keys.record import DeployKey


def add(
    deployment: Deployment, machine: Machine, url: RepoUrl, name: str | None, *, register: bool, interactive: bool
) -> tuple[DeployKey, bool]:
    """Create a deploy key and try to clone with it. Return the key, and whether the git server accepted it."""
    if register:
        forge.require_gh(url)
    lock.require_filtered(deployment, machine)
    key = grant.grant(deployment, machine, url, name)
    if register:
        forge.register(key, f"agentvm {machine.name}.{deployment.files.name}.{deployment.files.project.root.name}")
    transport = deployment.connect(machine, DEV)
    progress.say(f"Asking {url.host} for {url.path}.")
    cloned = keyring.clone(transport, key)
    if not cloned and interactive:
        print(f"Add this key, without write access, at {forge.keys_page(url)}\n\n{key.public}\n", flush=True)
        while not cloned and consent.confirm("The forge does not accept it yet. Try again?", default=True):
            cloned = keyring.clone(transport, key)
    return key, cloned

"""The `Site`, which every component takes: the stack, its host, and the resources that must exist first."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pulumi

from agentvm.engine import binding
from agentvm.errors import AgentvmError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.project import Project, StackFiles, computers, forges, mounts
from agentvm.project.keys import Identity, fingerprint
from agentvm.spec import LocalHostSpec, own_settings, parse_stack
from agentvm.spec.document import NAMESPACE, SECRETS, decode_section
from agentvm.spec.secrets import API_KEY, read_api_key
from agentvm.steps.common import StackOwnership

from .backends import Backend
from .step import Steps


class Site:
    def __init__(self, deployment: Deployment, token: pulumi.Output[str] | None = None) -> None:
        deployment.prove()
        mounts.check_stack(deployment.files.project, deployment.stack)
        if deployment.host.sharing and not pulumi.runtime.is_dry_run():
            _admit_computers(deployment)
        self.deployment = deployment
        self.stack = deployment.stack
        self.step = Steps(deployment, token)
        self.backend = _choose_backend(deployment, self.step, token)
        owner, guests = Identity(deployment.files).owner, sorted(each.identity for each in deployment.machines())
        claim = self.step(StackOwnership, "stack", pulumi.ResourceOptions(), owner=owner, guests=guests)
        self.foundation = [claim, *self.backend.foundation(pulumi.ResourceOptions(depends_on=[claim]))]

    @classmethod
    def from_config(cls) -> "Site":
        files = StackFiles(Project.around(Path.cwd()), pulumi.get_stack())
        if files.file.exists():
            files.load()  # Also parse the file ourselves: Pulumi's parser hides mistakes, such as 0210 read as octal.
        stack = parse_stack(_settings(), files.held_slots())
        deployment = Deployment(files, stack, pulumi.runtime.get_config("agentvm:token"))
        binding.require_under_pulumi(files)
        _fetch_missing_forges(deployment)
        return cls(deployment, pulumi.Config("agentvm").get_secret("token"))

    def api_key(self) -> pulumi.Output[str] | None:
        """Return the API key that the gateway adds to guests' requests, or None if no guest has `api_key` set."""
        if not (granted := [name for name, guest in self.stack.guests.items() if guest.api_key]):
            return None
        return pulumi.Output.secret(read_api_key(pulumi.runtime.get_config(API_KEY), granted[0]))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Report an agentvm error as its cause and its fix, with no traceback."""
    try:
        yield
    except AgentvmError as error:
        raise pulumi.RunError(str(error)) from None


def _choose_backend(deployment: Deployment, step: Steps, token: pulumi.Output[str] | None) -> Backend:
    # Only the chosen backend is imported, since the Proxmox SDK is slow to load.
    if isinstance(deployment.stack.host, LocalHostSpec):
        from .backends.local import LocalBackend

        return LocalBackend(step)
    from .backends.proxmox import ProxmoxBackend

    return ProxmoxBackend(deployment, step, token)


def _settings() -> dict[str, Any]:
    config = pulumi.runtime.config.get_config_env() | pulumi.runtime.config.CONFIG.get()
    keys = [key for key in config if key.startswith(NAMESPACE) and key.removeprefix(NAMESPACE) not in SECRETS]
    return own_settings({key: decode_section(config[key]) for key in keys})


def _admit_computers(deployment: Deployment) -> None:
    files = deployment.files
    for name in computers.admit(files, deployment.stack):
        key = fingerprint(computers.require_roster(files).computers[name].login)
        pulumi.warn(f"admitting the computer {name}, {key}; commit stacks/ afterwards")


def _fetch_missing_forges(deployment: Deployment) -> None:
    project = deployment.files.project
    wanted = any(guest.egress != "none" for guest in deployment.stack.guests.values())
    if wanted and deployment.host.is_online() and not forges.path_of(project, "github").exists():
        try:
            forges.refresh_github(project)
        except UnreachableError as error:
            pulumi.warn(f"{error.cause}, so git over SSH to GitHub stays shut; `agentvm forges refresh` opens it")

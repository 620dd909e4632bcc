"""The `Site`, which the components of a stack take: the stack file, and the host that it names."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pulumi

from agentvm.engine import binding, secret_store
from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.project import Project, StackFiles, computers, forges, mounts, shared_settings
from agentvm.project.keys import Identity, fingerprint
from agentvm.spec import Guest, LocalHostSpec, Network, Stack, Template, own_settings, parse_stack, secret_uses
from agentvm.spec.document import NAMESPACE, SHARED, decode_section, holds_secret
from agentvm.spec.secrets import Wanted, require_values
from agentvm.steps.common import StackOwnership

from .backends import Backend
from .component import unknown
from .step import Steps

T = TypeVar("T")


class Site:
    """A stack, checked and proved. Making one declares no resource and downloads nothing."""

    stack: Stack
    """The stack file's settings, with defaults filled in."""

    def __init__(self, deployment: Deployment, token: pulumi.Output[str] | None = None) -> None:
        deployment.prove()
        mounts.check_stack(deployment.files.project, deployment.stack)
        self.deployment = deployment
        self.stack = deployment.stack
        self.step = Steps(deployment, token)
        self._token = token

    @classmethod
    def from_config(cls) -> "Site":
        """Return the site of the stack that Pulumi is running."""
        files = StackFiles(Project.around(Path.cwd()), pulumi.get_stack())
        if pulumi.runtime.is_dry_run() and not (files.used or files.joined):
            files = files.on_scratch(_temporary_directory())  # Only the first `up` makes the stack's keys.
        # Also parse the file ourselves: Pulumi's parser hides mistakes, such as 0210 read as octal.
        written = files.load().guests if files.file.exists() else {}
        settings = shared_settings.complete(_settings(), files.file.parent)
        stack = _with_text_as_written(parse_stack(settings, files.held_slots()), written)
        deployment = Deployment(files, stack, pulumi.runtime.get_config("agentvm:token"))
        binding.require_under_pulumi(files)
        _warn_of_missing_forges(deployment)
        # A secret that is not set has to stop the program before its first resource, which may be a long bake.
        require_values(
            {use.secret: use.key for use in secret_uses.uses(stack) if use.machine}, pulumi.runtime.get_config
        )
        return cls(deployment, pulumi.Config("agentvm").get_secret("token"))

    @property
    def backend(self) -> Backend:
        return self._prepared[0]

    @property
    def foundation(self) -> Sequence[pulumi.Resource]:
        """The resources that must exist before any machine is made."""
        return self._prepared[1]

    def secrets(self, wanted: Wanted) -> pulumi.Output[dict[str, str]]:
        """Return the values of some of the stack's secrets by name, as one secret. Raise if one is not set."""
        return pulumi.Output.secret(require_values(wanted, pulumi.runtime.get_config))

    def secret_inputs(self, machine: str) -> dict[str, object]:
        """Return the inputs with which a step gives a machine the secrets that it needs."""
        if not (wanted := secret_uses.needed_by(self.stack, machine)):
            return {}
        return {
            "secret_values": self.secrets(wanted).apply(lambda values: json.dumps(values, sort_keys=True)),
            "secret_versions": secret_store.versions(self.deployment.files, wanted),
        }

    def from_keys(self, value: T) -> T | pulumi.Output[T]:
        """Return a value that depends on the stack's keys. It is unknown in a preview before the first `up`."""
        return unknown() if self.deployment.files.scratch else value

    def refuse_settings(self, component: str, own: str, given: Collection[str]) -> None:
        """Raise if a component was given keywords that it lacks. `own` is its own settings' path in the stack file."""
        if not given:
            return
        key, file = min(given), f"stacks/{self.deployment.files.file.name}"
        guest = own if own.startswith("guests.") else "guests.NAME"
        sections = {guest: Guest.model_fields, "template": Template.model_fields, "network": Network.model_fields}
        if not (places := [place for place in (own, *sections) if key in sections[place]]):
            raise InputError(f"{component} has no argument `{key}`", f"remove it; a stack's settings go in {file}")
        raise InputError(
            f"{component} cannot take `{key}` in code, since agentvm's commands read it from the stack file",
            f"write it in {file}, as {NAMESPACE}{places[0]}.{key}",
        )

    @cached_property
    def _prepared(self) -> tuple[Backend, list[pulumi.Resource]]:
        """Declare the foundation. This happens when the first component needs it."""
        deployment = self.deployment
        if deployment.host.sharing and not pulumi.runtime.is_dry_run():
            _admit_computers(deployment)
        backend = _choose_backend(deployment, self.step, self._token)
        owner = self.from_keys(Identity(deployment.files).owner)
        guests = sorted(each.identity for each in deployment.machines())
        claim = self.step(StackOwnership, "stack", pulumi.ResourceOptions(), owner=owner, guests=guests)
        return backend, [claim, *backend.foundation(pulumi.ResourceOptions(depends_on=[claim]))]


def _choose_backend(deployment: Deployment, step: Steps, token: pulumi.Output[str] | None) -> Backend:
    # Only the chosen backend is imported, since the Proxmox SDK is slow to load.
    if isinstance(deployment.stack.host, LocalHostSpec):
        from .backends.local import LocalBackend

        return LocalBackend(step)
    from .backends.proxmox import ProxmoxBackend

    return ProxmoxBackend(deployment, step, token)


def _temporary_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="agentvm-preview-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def _settings() -> dict[str, Any]:
    config = pulumi.runtime.config.get_config_env() | pulumi.runtime.config.CONFIG.get()
    keys = [key for key in config if key.startswith(NAMESPACE) and not holds_secret(key)]
    # A name such as 2024 is text, though it would pass for JSON.
    return own_settings(
        {key: config[key] if key == NAMESPACE + SHARED else decode_section(config[key]) for key in keys}
    )


def _with_text_as_written(stack: Stack, written: Mapping[str, Guest]) -> Stack:
    """Take the guests' free text from the stack file, since Pulumi turns a value such as 3.10 into the number 3.1."""
    guests = {
        name: guest.model_copy(update=written.get(name, guest).model_dump(include={"env", "secrets", "setup"}))
        for name, guest in stack.guests.items()
    }
    return stack.model_copy(update={"guests": guests})


def _admit_computers(deployment: Deployment) -> None:
    files = deployment.files
    for name in computers.admit(files, deployment.stack):
        key = fingerprint(computers.require_roster(files).computers[name].login)
        pulumi.warn(f"admitting the computer {name}, {key}; commit stacks/ afterwards")


def _warn_of_missing_forges(deployment: Deployment) -> None:
    wanted = any(guest.egress != "none" for guest in deployment.stack.guests.values())
    if wanted and deployment.host.is_online() and not forges.path_of(deployment.files.project, forges.GITHUB).exists():
        pulumi.warn("git over SSH to GitHub is shut until `agentvm forges refresh` records GitHub's addresses")

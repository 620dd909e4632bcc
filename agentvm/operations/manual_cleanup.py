"""Listing what the user must remove after `down --all`: their own files, shared files, and what needs more rights."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from agentvm.engine.binary import own_pulumi_home
from agentvm.errors import AgentvmError
from agentvm.guardrails import harden
from agentvm.guardrails.managed import install
from agentvm.guest.deployment import Deployment
from agentvm.hosts.host import ManualStep
from agentvm.project import Project, StackFiles, git_ignore, registry
from agentvm.work.code.repository import Repository
from agentvm.work.deploy_keys import forge, record

_SHARED_STATE_LABELS = {
    "audit": "The guard's log",
    "jail": "The jail's sign-in and history",
    "shared": "The list of shared folders",
    "tokens": "The list of where each token may go",
}


def stack_steps(deployment: Deployment, *, is_last: bool) -> list[ManualStep]:
    """Return what the user must remove by hand for one stack. `is_last` means the project has no other stack in use."""
    stack = deployment.files
    return [
        *_deploy_key_steps(stack),
        *deployment.host.installation.manual_steps(),
        *_ssh_include_steps(stack),
        *_pulled_ref_steps(stack, is_last),
    ]


def project_steps(project: Project, *, is_last: bool) -> list[ManualStep]:
    """Return the cleanup steps that concern the whole project or this computer, and not a single stack."""
    steps = [*_last_stack_steps(project)] if is_last else []
    with suppress(AgentvmError):
        for place in (place for place in (install, harden) if place.read_record()):
            steps.append(ManualStep(f"The guardrails in {place.settings_path()}", ("agentvm harden --undo",)))
    if (home := own_pulumi_home()).exists():
        what = "The Pulumi CLI that agentvm installed, if no other project uses it"
        steps.append(_deletion_step(what, home))
    if (cache := platformdirs.user_cache_path("agentvm")).exists():
        steps.append(_deletion_step("The cache of images and downloads, if no other project uses it", cache))
    return steps


def _last_stack_steps(project: Project) -> Iterator[ManualStep]:
    """Yield the cleanup that is safe only once the project's last stack has been removed."""
    for unused in sorted(project.root.glob(f"{registry.LINK}-unused-*")):
        yield _deletion_step("The keys and state that `adopt` or `separate` set aside", unused)
    if exclude := git_ignore.edited_exclude_file(project.root):
        command = shlex.join(["sed", "-i.bak", "-E", r"/^\.agentvm(-\*)?$/d", str(exclude)])
        yield ManualStep(f"Two lines in {exclude}, if that repository has no other project", (command,))
    if not (entry := registry.own_entry(project.root.resolve())):
        return
    if entry.has_state:
        what = "What is left in .agentvm, such as the passphrase of the secrets in a stack's file"
        yield _deletion_step(what, project.root / registry.LINK, entry.state, entry.file)
    else:
        yield _deletion_step("The note that this project is approved", entry.file)
    for path in sorted(set(registry.directory().parent.iterdir()) - {registry.directory(), own_pulumi_home()}):
        if path.is_file() or any(path.iterdir()):
            yield _deletion_step(
                f"{_SHARED_STATE_LABELS.get(path.name, 'Records')}, if you use agentvm nowhere else", path
            )


def _deletion_step(what: str, *paths: Path) -> ManualStep:
    return ManualStep(what, (shlex.join(["rm", "-r", *map(str, paths)]),))


def _deploy_key_steps(stack: StackFiles) -> Iterator[ManualStep]:
    for guest in record.guests(stack):
        for key in record.read(stack, guest).keys:
            what = f"The deploy key {key.fingerprint}, whose private half has gone with its guest"
            yield ManualStep(what, (f"revoke it at {forge.keys_page(key.repository)}",))


def _ssh_include_steps(stack: StackFiles) -> Iterator[ManualStep]:
    config = Path.home() / ".ssh" / "config"
    for state in (stack.project.private(), stack.project.root / registry.LINK):
        # Match the path without its home directory prefix, which the user may have written as `~`.
        ending = str(state / "stacks" / stack.name / "ssh" / "include").removeprefix(str(Path.home()))
        with suppress(OSError):
            if ending in config.read_text(errors="replace"):
                pattern = re.sub(r"[][\\.*^$/]", r"\\\g<0>", ending)
                command = shlex.join(["sed", "-i.bak", f"/{pattern}/d", str(config.resolve())])
                yield ManualStep(f"The Include line in {config}, which now includes nothing", (command,))


def _pulled_ref_steps(stack: StackFiles, is_last: bool) -> Iterator[ManualStep]:
    for guest, store in sorted(set(_pull_destinations(stack))):
        if is_last and store.is_relative_to(stack.project.private("repos").resolve()):
            continue
        git, prefix = shlex.join(["git", "--git-dir", str(store)]), f"refs/agentvm/{guest}/"
        with suppress(AgentvmError):  # Git fails if the repository has been deleted, which leaves nothing to clean up.
            if Repository(store, {"GIT_DIR": "."}).text("for-each-ref", "--count=1", prefix):
                command = f"{git} for-each-ref --format='delete %(refname)' {prefix} | {git} update-ref --stdin"
                yield ManualStep(f"The work pulled from {guest} into {store}, once it is merged", (command,))


def _pull_destinations(stack: StackFiles) -> Iterator[tuple[str, Path]]:
    """Yield (guest, git directory) for each repository or submodule that was exchanged. Skip damaged records."""
    for path in stack.private("code").glob("*/[!.]*.json"):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            for each in (record, *dict(record.get("submodules", {})).values()):
                yield path.parent.name, Path(each["store"])

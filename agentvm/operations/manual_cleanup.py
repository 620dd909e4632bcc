"""What outlives `down --all`, because it is the user's, or may serve something else, or needs more than a token."""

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
from agentvm.guest.deployment import Deployment
from agentvm.hosts.host import ManualStep
from agentvm.project import Project, StackFiles, git_ignore, registry
from agentvm.work.code.repository import Repository
from agentvm.work.deploy_keys import forge, record

_FOR_ALL = {
    "audit": "The guard's log",
    "jail": "The jail's sign-in and history",
    "shared": "The list of shared folders",
    "tokens": "The list of where each token may go",
}


def of(deployment: Deployment, *, is_last: bool) -> list[ManualStep]:
    """`is_last`: no other stack of the project is in use."""
    stack = deployment.files
    return [
        *_deploy_keys(stack),
        *deployment.host.installation.manual_steps(),
        *_include(stack),
        *_refs(stack, is_last),
    ]


def of_project(project: Project, *, is_last: bool) -> list[ManualStep]:
    found = [*_of_last_stack(project)] if is_last else []
    with suppress(AgentvmError):
        if harden.read_record():
            found.append(ManualStep(f"The guardrails in {harden.settings_path()}", ("agentvm harden --undo",)))
    if (home := own_pulumi_home()).exists():
        what = "The Pulumi CLI that agentvm installed, if no other project uses it"
        found.append(_deletion(what, home))
    if (cache := platformdirs.user_cache_path("agentvm")).exists():
        found.append(_deletion("The cache of images and downloads, if no other project uses it", cache))
    return found


def _of_last_stack(project: Project) -> Iterator[ManualStep]:
    for unused in sorted(project.root.glob(f"{registry.LINK}-unused-*")):
        yield _deletion("The keys and state that `adopt` or `separate` set aside", unused)
    if exclude := git_ignore.file_with_ours(project.root):
        command = shlex.join(["sed", "-i.bak", "-E", r"/^\.agentvm(-\*)?$/d", str(exclude)])
        yield ManualStep(f"Two lines in {exclude}, if that repository has no other project", (command,))
    if not (entry := registry.own_entry(project.root.resolve())):
        return
    if entry.has_state:
        what = "What is left in .agentvm, such as the passphrase of the secrets in a stack's file"
        yield _deletion(what, project.root / registry.LINK, entry.state, entry.file)
    else:
        yield _deletion("The note that this project is approved", entry.file)
    for path in sorted(set(registry.directory().parent.iterdir()) - {registry.directory(), own_pulumi_home()}):
        if path.is_file() or any(path.iterdir()):
            yield _deletion(f"{_FOR_ALL.get(path.name, 'Records')}, if you use agentvm nowhere else", path)


def _deletion(what: str, *paths: Path) -> ManualStep:
    return ManualStep(what, (shlex.join(["rm", "-r", *map(str, paths)]),))


def _deploy_keys(stack: StackFiles) -> list[ManualStep]:
    keys = [key for guest in record.guests(stack) for key in record.read(stack, guest).keys]
    return [
        ManualStep(
            f"The deploy key {key.fingerprint}, whose private half has gone with its guest",
            (f"revoke it at {forge.keys_page(key.repository)}",),
        )
        for key in keys
    ]


def _include(stack: StackFiles) -> list[ManualStep]:
    config = Path.home() / ".ssh" / "config"
    found = []
    for state in (stack.project.private(), stack.project.root / registry.LINK):
        # The user may have written the path's start with a `~`.
        ending = str(state / "stacks" / stack.name / "ssh" / "include").removeprefix(str(Path.home()))
        with suppress(OSError):
            if ending in config.read_text(errors="replace"):
                pattern = re.sub(r"[][\\.*^$/]", r"\\\g<0>", ending)
                command = shlex.join(["sed", "-i.bak", f"/{pattern}/d", str(config.resolve())])
                found.append(ManualStep(f"The Include line in {config}, which now includes nothing", (command,)))
    return found


def _refs(stack: StackFiles, is_last: bool) -> list[ManualStep]:
    found = []
    for guest, store in sorted(set(_stores(stack))):
        if is_last and store.is_relative_to(stack.project.private("repos").resolve()):
            continue
        git, prefix = shlex.join(["git", "--git-dir", str(store)]), f"refs/agentvm/{guest}/"
        with suppress(AgentvmError):  # The repository has gone.
            if Repository(store, {"GIT_DIR": "."}).text("for-each-ref", "--count=1", prefix):
                command = f"{git} for-each-ref --format='delete %(refname)' {prefix} | {git} update-ref --stdin"
                found.append(ManualStep(f"The work pulled from {guest} into {store}, once it is merged", (command,)))
    return found


def _stores(stack: StackFiles) -> Iterator[tuple[str, Path]]:
    """Each guest's repositories, by its ledger. A page that is damaged hides no other."""
    for page in stack.private("code").glob("*/[!.]*.json"):
        with suppress(ValueError, LookupError, TypeError):
            yield page.parent.name, Path(json.loads(page.read_bytes())["store"])

"""What outlives `down --all`, because it is the user's, or may serve something else, or needs more than a token."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentvm.errors import AgentvmError
from agentvm.guest.code.repository import Repository
from agentvm.guest.deploy_keys import forge, record
from agentvm.guest.deployment import Deployment
from agentvm.hosts.remainder import Remainder
from agentvm.project import Project, StackFiles
from agentvm.project.engine import own_pulumi_home
from agentvm.workstation import hardening


def of(deployment: Deployment, *, is_last: bool) -> list[Remainder]:
    """`is_last`: no other stack of the project is in use."""
    stack = deployment.files
    return [*_deploy_keys(stack), *deployment.host.remainders(), *_include(stack), *_refs(stack, is_last)]


def of_project(project: Project, *, is_last: bool) -> list[Remainder]:
    found = []
    if is_last and (private := project.existing()):
        what = "What is left in .agentvm, such as the passphrase of the secrets in a stack's file"
        found.append(Remainder(what, (shlex.join(["rm", "-r", str(private)]),)))
    with suppress(AgentvmError):
        if hardening.read_record():
            found.append(Remainder(f"The guardrails in {hardening.settings_path()}", ("agentvm harden --undo",)))
    if (home := own_pulumi_home()).exists():
        what = "The Pulumi CLI that agentvm installed, if no other project uses it"
        found.append(Remainder(what, (shlex.join(["rm", "-r", str(home)]),)))
    return found


def _deploy_keys(stack: StackFiles) -> list[Remainder]:
    keys = [key for guest in record.guests(stack) for key in record.read(stack, guest).keys]
    return [
        Remainder(
            f"The deploy key {key.fingerprint}, whose private half has gone with its guest",
            (f"revoke it at {forge.keys_page(key.repository)}",),
        )
        for key in keys
    ]


def _include(stack: StackFiles) -> list[Remainder]:
    config = Path.home() / ".ssh" / "config"
    # The user may have written the path's start with a `~`.
    ending = str(stack.private("ssh", "include")).removeprefix(str(Path.home()))
    with suppress(OSError):
        if ending in config.read_text(errors="replace"):
            pattern = re.sub(r"[][\\.*^$/]", r"\\\g<0>", ending)
            command = shlex.join(["sed", "-i.bak", f"/{pattern}/d", str(config.resolve())])
            return [Remainder(f"The Include line in {config}, which now includes nothing", (command,))]
    return []


def _refs(stack: StackFiles, is_last: bool) -> list[Remainder]:
    found = []
    for guest, store in sorted(set(_stores(stack))):
        if is_last and store.is_relative_to(stack.project.private("repos").resolve()):
            continue
        git, prefix = shlex.join(["git", "--git-dir", str(store)]), f"refs/agentvm/{guest}/"
        with suppress(AgentvmError):  # The repository has gone.
            if Repository(store, {"GIT_DIR": "."}).text("for-each-ref", "--count=1", prefix):
                command = f"{git} for-each-ref --format='delete %(refname)' {prefix} | {git} update-ref --stdin"
                found.append(Remainder(f"The work pulled from {guest} into {store}, once it is merged", (command,)))
    return found


def _stores(stack: StackFiles) -> Iterator[tuple[str, Path]]:
    """Each guest's repositories, by its ledger. A page that is damaged hides no other."""
    for page in stack.private("code").glob("*/[!.]*.json"):
        with suppress(ValueError, LookupError, TypeError):
            yield page.parent.name, Path(json.loads(page.read_bytes())["store"])

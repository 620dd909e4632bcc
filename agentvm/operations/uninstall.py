"""The `down --all` operation, which removes everything that agentvm made for a stack.

The stack's keys are deleted last: agentvm needs them to recognize its own resources if the removal must be repeated.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agentvm import files, process
from agentvm.engine import stack_file
from agentvm.engine.cli import Engine
from agentvm.engine.resources import guests_at_risk, guests_with_vms
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.host import ManualStep
from agentvm.operations import discard, display, lock, manual_cleanup, preflight, service
from agentvm.operations.consent import Consent
from agentvm.project import Project, StackFiles, pins, program, state_directory
from agentvm.project.registry import salts_of
from agentvm.work import unfetched, views
from agentvm.work.code.repository import Repository
from agentvm.work.runs.record import Records


def uninstall(deployment: Deployment, consent: Consent, *, verbose: bool = False) -> tuple[list[str], list[ManualStep]]:
    """Remove the stack. Return descriptions of what was removed, and the cleanup that is left for the user."""
    stack, project = deployment.files, deployment.files.project
    engine: Engine | None
    with lock.exclusive(deployment):
        was_used, is_last = stack.used, not _other_stacks_in_use(stack)
        # On a computer added by `join`, a missing list of computers means that another computer removed the stack.
        has_installation = was_used and (stack.roster_file.exists() or not stack.joined)
        if has_installation:
            engine, resources = preflight.recover_state(deployment)
            # An interrupted Pulumi run may have created a guest without recording it in the state.
            made = [each.name for each in deployment.machines() if deployment.vm(each).power() is not Power.ABSENT]
            guests = sorted({*guests_at_risk(resources, resources), *made})
        else:
            engine, resources, guests = _open_empty_pulumi_stack(stack), [], []
        views.salvage_edits(stack)
        unsaved_work = [f"work that was salvaged into {tar}" for tar in sorted(stack.private("salvage").glob("*.tar"))]
        unsaved_work += _describe_pulled_work(project) if is_last else []
        if unsaved_work and not (consent.force or unfetched.ALL in unfetched.discarded()):
            heading = f"nothing was changed, as this removes all that agentvm keeps for {stack.name}:"
            raise FailedError(
                "\n  ".join([heading, *unsaved_work]),
                f"move what you want elsewhere; to discard it, add --force or set {unfetched.DISCARD}={unfetched.ALL}",
            )
        variables = discard.check_deletion(deployment, guests, resources, force=consent.force)
        discard.confirm_owners_losses(resources, resources, consent)
        if count := len(Records(stack).headings()):
            consent.require_removal(f"the records of {count} run{'s' if count > 1 else ''}, in {stack.private('runs')}")

        if engine and resources:
            display.run_pulumi(
                engine, ["destroy"], verbose=verbose, guests=guests_with_vms(resources), variables=variables
            )
        removed = deployment.host.installation.remove_remaining(deployment.stack) if has_installation else []
        # List the user's manual steps now: that needs the stored API token and the stack's records, deleted below.
        manual_steps = manual_cleanup.stack_steps(deployment, is_last=is_last)
        if engine:
            engine.show("stack", "rm", "--yes", "--preserve-config")
            removed.append(f"the Pulumi stack {stack.name}")
            stack_file.drop_unused_salt(stack.file)
        removed += [str(definition)] if (definition := service.uninstall(stack)) else []
        views.close_all(stack)
        _close_connections(stack)
        removed += _remove_roster(stack) if has_installation else []
        if was_used:
            removed += [*([] if stack.shares_cache else _remove_cache()), str(stack.private())]
        _remove_atomically(stack.private())
        removed += _remove_project_state(project) if is_last else []
    return removed, manual_steps + manual_cleanup.project_steps(project, is_last=is_last)


def _other_stacks_in_use(stack: StackFiles) -> bool:
    """Return whether another stack of the project has keys on this computer, even if its file was deleted."""
    return any(path.parent != stack.private() for path in stack.project.private("stacks").glob("[!.]*/identity"))


def _open_empty_pulumi_stack(stack: StackFiles) -> Engine | None:
    """Open the empty Pulumi stack in which `init` stored the API token, if there is one. Raise if it has resources."""
    engine: Engine | None
    try:
        engine = Engine(stack)
        resources = (engine.state().get("deployment") or {}).get("resources")
    except AgentvmError:
        engine = resources = None
    if resources or stack.roster_file.exists():
        raise FailedError(
            f"nothing was changed, as {stack.name} was made with keys that are not on this computer",
            "run this where it was made, or restore this project's .agentvm directory",
        )
    return engine


def _describe_pulled_work(project: Project) -> Iterator[str]:
    """Yield a message for each local clone made by `run --repo URL` that holds, or may hold, work from a guest."""
    for path in sorted(project.private("repos").glob("*.git")):
        try:
            if Repository(path, {"GIT_DIR": "."}).text("for-each-ref", "--count=1", "refs/agentvm/"):
                yield f"work that was pulled into {path}"
        except AgentvmError as error:
            yield f"{path} may hold work, and cannot be read: {error.cause}"


def _close_connections(stack: StackFiles) -> None:
    """Close the background SSH connections that the stack's SSH config files name, even those to deleted guests."""
    for config in stack.private("ssh").glob("*config"):
        for socket in map(Path, re.findall(r'^\s*ControlPath "(/.+)"$', config.read_text(), re.MULTILINE)):
            if socket.is_socket():
                process.run(["ssh", "-F", "none", "-S", socket, "-O", "exit", "--", "any"], check=False, timeout=30)
                socket.unlink(missing_ok=True)


def _remove_roster(stack: StackFiles) -> list[str]:
    """Delete the stack's deploy-key records and its list of computers, which `up` takes to mean the stack exists."""
    deploy_keys = stack.file.with_name(f"{stack.name}.deploy-keys")
    existing = [path for path in (deploy_keys, stack.roster_file) if path.exists()]
    for path in existing:
        if path.is_dir():
            files.remove(path)
        else:
            path.unlink()
    return list(map(str, existing))


def _remove_cache() -> list[str]:
    """Delete the image cache, unless it holds another project's images or a template build is using it."""
    cache = pins.downloads().parent
    with suppress(Timeout):
        if cache.exists():
            with FileLock(cache / "cache.lock", timeout=0):
                if all(path.parent == pins.downloads() for path in cache.glob("*/*")):
                    files.remove(cache)
                    return [str(cache)]
    return []


def _remove_atomically(directory: Path) -> None:
    """Rename a directory and then delete it, so that an interruption leaves no stack with half of its keys."""
    files.remove(renamed := directory.with_name(f".{directory.name}.removed"))
    directory.rename(renamed)
    files.remove(renamed)


def _remove_project_state(project: Project) -> list[str]:
    """Delete the files that the project's stacks share. The caller has checked that no stack is in use."""
    private, removed = project.private(), []
    if (repos := private / "repos").exists():
        files.remove(repos)
        removed.append(str(repos))
    if not any(private.glob("state/.pulumi/stacks/**/*.json")):
        files.remove(private / "state")
        if not salts_of(project.root):
            (private / "passphrase").unlink(missing_ok=True)
    program.unlink_environment(project)
    with suppress(OSError):
        (private / "stacks").rmdir()
    if {path.name for path in private.iterdir()} <= {".gitignore", "version"}:
        state_directory.remove(project.root)
    return removed

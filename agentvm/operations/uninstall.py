"""`down --all`. The stack's keys go last, since they say what is its own: up to then it can always be run again."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from agentvm import files, process
from agentvm.engine import stack_file
from agentvm.engine.cli import Engine
from agentvm.engine.resources import guests_at_risk
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.host import ManualStep
from agentvm.operations import discard, lock, up
from agentvm.operations import manual_cleanup as remainders
from agentvm.project import Project, StackFiles, pins, program, state_directory
from agentvm.project.registry import SALT
from agentvm.work import unfetched
from agentvm.work.code.repository import Repository
from agentvm.work.runs.record import Records


@dataclass(frozen=True)
class Left:
    removed: list[str]
    remainders: list[ManualStep]


def leave(deployment: Deployment, *, force: bool, confirm: Callable[[str], None]) -> Left:
    """`confirm` is given what would be removed that is not work. It raises to refuse."""
    stack, project = deployment.files, deployment.files.project
    engine: Engine | None
    with lock.exclusive(deployment):
        was_used, is_last = stack.used, not _others_in_use(stack)
        # A computer that joined, and has since pulled the stack's removal, has only its own files left.
        is_alive = was_used and (stack.roster_file.exists() or not stack.joined)
        if is_alive:
            engine, resources = up.recovered(deployment)
            # A run that was interrupted may have made a guest, and not told the state.
            made = [each.name for each in deployment.machines() if deployment.vm(each).power() is not Power.ABSENT]
            guests = sorted({*guests_at_risk(resources, resources), *made})
        else:
            engine, resources, guests = _empty_stack(stack), [], []
        only_here = _salvaged(stack) + (_pulled_work(project) if is_last else [])
        if only_here and not (force or unfetched.ALL in unfetched.discarded()):
            heading = f"nothing was changed, as this removes all that agentvm keeps for {stack.name}:"
            raise FailedError(
                "\n  ".join([heading, *only_here]),
                f"move what you want elsewhere; to discard it, add --force or set {unfetched.DISCARD}={unfetched.ALL}",
            )
        variables = discard.review_deletion(deployment, guests, resources, force=force)
        for records in _records(stack):
            confirm(records)

        if engine and resources:
            engine.show("destroy", "--yes", "--skip-preview", variables=variables)
        removed = deployment.host.installation.remove_rest(deployment.stack) if is_alive else []
        # While there is still a Pulumi stack to read the token from, and records to read the rest from.
        left = remainders.of(deployment, is_last=is_last)
        if engine:
            engine.show("stack", "rm", "--yes", "--preserve-config")
            removed.append(f"the Pulumi stack {stack.name}")
            stack_file.drop_unneeded(stack.file)
        _close_connections(stack)
        removed += _remove_roster(stack) if is_alive else []
        if was_used:
            removed += [*([] if stack.shares_cache else _remove_cache()), str(stack.private())]
        _remove_whole(stack.private())
        removed += _remove_shared(project) if is_last else []
    return Left(removed, left + remainders.of_project(project, is_last=is_last))


def _others_in_use(stack: StackFiles) -> bool:
    """Even one whose file has gone."""
    return any(path.parent != stack.private() for path in stack.project.private("stacks").glob("[!.]*/identity"))


def _empty_stack(stack: StackFiles) -> Engine | None:
    """`init` makes one, to keep the token in."""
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


def _records(stack: StackFiles) -> list[str]:
    count = len(Records(stack).all())
    return [f"the records of {count} run{'s' if count > 1 else ''}, in {stack.private('runs')}"] if count else []


def _salvaged(stack: StackFiles) -> list[str]:
    return [f"work that was salvaged into {path}" for path in sorted(stack.private("salvage").glob("*.tar"))]


def _pulled_work(project: Project) -> list[str]:
    """From runs on a URL, for which the user has no repository of their own."""
    found = []
    for path in sorted(project.private("repos").glob("*.git")):
        try:
            if Repository(path, {"GIT_DIR": "."}).text("for-each-ref", "--count=1", "refs/agentvm/"):
                found.append(f"work that was pulled into {path}")
        except AgentvmError as error:
            found.append(f"{path} may hold work, and cannot be read: {error.cause}")
    return found


def _close_connections(stack: StackFiles) -> None:
    """By the configurations, which also name those of guests that have left the stack."""
    for config in stack.private("ssh").glob("*config"):
        for socket in map(Path, re.findall(r'^\s*ControlPath "(/.+)"$', config.read_text(), re.MULTILINE)):
            if socket.is_socket():
                process.run(["ssh", "-F", "none", "-S", socket, "-O", "exit", "--", "any"], check=False, timeout=30)
                socket.unlink(missing_ok=True)


def _remove_roster(stack: StackFiles) -> list[str]:
    """Left there, it would have a later `up` take the stack for another computer's."""
    there = [path for path in (stack.file.with_name(f"{stack.name}.deploy-keys"), stack.roster_file) if path.exists()]
    for path in there:
        if path.is_dir():
            files.remove(path)
        else:
            path.unlink()
    return list(map(str, there))


def _remove_cache() -> list[str]:
    """Unless it has another project's images, or a bake that is going on. What else it holds is fetched anew."""
    cache = pins.downloads().parent
    with suppress(Timeout):
        if cache.exists():
            with FileLock(cache / "cache.lock", timeout=0):
                if all(path.parent == pins.downloads() for path in cache.glob("*/*")):
                    files.remove(cache)
                    return [str(cache)]
    return []


def _remove_whole(directory: Path) -> None:
    """Renamed first, so that an interruption leaves no stack with half of its keys."""
    files.remove(doomed := directory.with_name(f".{directory.name}.removed"))
    directory.rename(doomed)
    files.remove(doomed)


def _remove_shared(project: Project) -> list[str]:
    """What the project's stacks share, now that none is in use."""
    private, removed = project.private(), []
    if (repos := private / "repos").exists():
        files.remove(repos)
        removed.append(str(repos))
    if not any(private.glob("state/.pulumi/stacks/**/*.json")):
        files.remove(private / "state")
        if not any(SALT.search(path.read_bytes()) for path in project.root.glob("stacks/Pulumi.*.yaml")):
            (private / "passphrase").unlink(missing_ok=True)
    program.unlink_environment(project)
    with suppress(OSError):
        (private / "stacks").rmdir()
    if {path.name for path in private.iterdir()} <= {".gitignore", "version"}:
        state_directory.remove(project.root)
    return removed

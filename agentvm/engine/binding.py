"""A stack's binding: a record of the backend, project name and passphrase that the stack was created with.

Pulumi reads all three from the environment and Pulumi.yaml on every run. If one has changed, Pulumi finds an empty
state, and then reports nothing to delete or creates the machines again. With the record, agentvm refuses to run.
"""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from secrets import token_urlsafe
from typing import Literal

from pydantic import BaseModel

from agentvm import files, formats, progress
from agentvm.engine import backends, passphrases
from agentvm.engine.passphrases import Passphrase
from agentvm.engine.state import SHARE_STATE, Location, back_up_state
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.project import program, registry
from agentvm.project.layout import StackFiles

# agentvm sets this variable when it runs Pulumi, so that the Pulumi program skips the checks that agentvm has made.
OWN_ENGINE = "AGENTVM_OWN_ENGINE"

_LOGIN_SOURCE = "`pulumi login`"


class Binding(BaseModel, frozen=True):
    version: Literal[1] = 1
    backend: str
    project: str
    salt: str | None  # The stack file's `encryptionsalt`, used to test a passphrase. None if a cloud service encrypts.
    own_passphrase: str | None  # This is the generated passphrase's digest, or None if the user supplies one.

    def location(self, stack: StackFiles) -> Location:
        return Location(stack.project, self.backend, self.project, stack.name)


def recorded(stack: StackFiles) -> Binding | None:
    fix = "delete it; it is made again from the stack's state"
    try:
        return formats.load(_record_file(stack), Binding.model_validate_json, fix)
    except FileNotFoundError:
        return None


def record(stack: StackFiles, binding: Binding) -> None:
    files.write(_record_file(stack), binding.model_dump_json(indent=2) + "\n", 0o600)


def require(stack: StackFiles) -> Binding:
    """Return the stored binding, or an unsaved one for a new stack. Raise if a stored setting has been changed."""
    configured = backends.configured(stack.project)
    if not (bound := existing(stack)):
        return _for_new_stack(stack, configured)
    bound = _require_location(stack, bound, configured)
    require_passphrase(stack, bound)
    return bound


def require_under_pulumi(stack: StackFiles) -> None:
    """Check or record the stack's backend, project name and passphrase when the user runs `pulumi` directly."""
    if os.environ.get(OWN_ENGINE):
        return
    login = backends.logged_in(stack.project)
    if not (used := backends.configured(stack.project) or (login and (login, _LOGIN_SOURCE))):
        return  # Pulumi cannot run without a backend, so this must be a test that uses Pulumi's mocks.
    # With no passphrase in the environment, Pulumi has prompted for one and checked it against the stack file.
    prompted = not passphrases.from_environment(stack.project)
    if bound := existing(stack, prompted=prompted):
        _require_location(stack, bound, used)
        if not prompted:
            require_passphrase(stack, bound)
    else:
        passphrases.refuse_empty(stack)
        record_with_salt(stack, _for_new_stack(stack, used, prompted=prompted))


def existing(stack: StackFiles, *, prompted: bool = False) -> Binding | None:
    """Return the stored binding. If there is none, search for the stack's state, and store a binding to it if found."""
    if not (bound := recorded(stack)) and (found := _find_state(stack)):
        record(stack, bound := for_location(stack, found, prompted=prompted))
        back_up_state(stack, found.read())
    return bound


def record_with_salt(stack: StackFiles, binding: Binding) -> None:
    """Store the binding, adding the salt that Pulumi wrote to the stack file when it created the stack."""
    salted = binding.model_copy(update={"salt": passphrases.salt_of(stack) or binding.salt})
    before = recorded(stack)
    # If a stack has machines but no binding, its real state has not been found yet. Do not store a binding then,
    # because agentvm searches other backends for the state only while there is no binding.
    if salted != before and (before or not stack.has_made_machines):
        record(stack, salted)


def for_location(stack: StackFiles, location: Location, *, prompted: bool = False) -> Binding:
    """Return a binding to the state at `location`, with the passphrase that matches the stack file's salt.

    `prompted` means that Pulumi has already asked the user for the passphrase, and has verified it.
    """
    salt = passphrases.salt_of(stack)
    own, given = passphrases.generated(stack.project), passphrases.from_environment(stack.project)
    binding = Binding(backend=location.backend, project=location.project_name, salt=salt, own_passphrase=None)
    if not (salt or given):
        own = _generate_passphrase(stack)
    if own and (own.matches(salt) if salt else given in (None, own)):
        return binding.model_copy(update={"own_passphrase": own.digest})
    if not salt or prompted or (given and given.matches(salt)):
        return binding
    if stack.joined:
        raise FailedError(
            "this computer lacks the stack's passphrase",
            f"set {passphrases.VARIABLE} to it: see .agentvm/passphrase on the computer that made the stack",
        )
    tried = " or ".join(each.source for each in (given, own) if each)
    raise FailedError(
        f"{stack.file.name} was encrypted with another passphrase" + (f" than the one in {tried}" if tried else ""),
        f"set {passphrases.VARIABLE} to it; for a new stack, delete the file's secrets and its `encryptionsalt` line",
    )


def in_named_backend(stack: StackFiles) -> Binding | None:
    """Return a copy of the binding that names the backend the user has now set, or None if no other backend is set."""
    bound, configured = existing(stack), backends.configured(stack.project)
    if bound and configured and configured[0] != bound.backend:
        return bound.model_copy(update={"backend": configured[0]})
    return None


def rebind_command(stack: StackFiles, *options: str) -> str:
    return shlex.join(["agentvm", "rebind", "--stack", stack.name, *options])


def missing_state_error(stack: StackFiles) -> FailedError:
    cause = f"nothing was changed, as this computer lacks Pulumi's state of {stack.name!r}"
    return FailedError(cause, SHARE_STATE)


def _record_file(stack: StackFiles) -> Path:
    return stack.private("binding.json")


def _find_state(stack: StackFiles) -> Location | None:
    """Search every backend that the stack may have been created in, and return the location of its state."""
    project, settings = stack.project, program.read(stack.project)
    has_secrets = b"secure:" in stack.file.read_bytes()
    if not (stack.used or stack.joined or has_secrets):
        return None
    urls = filter(None, [os.environ.get(backends.VARIABLE), settings.backend_url])
    likely = [*(backends.normalize(project, url) for url in urls), backends.OWN]
    expected = [Location(project, backend, settings.name, stack.name) for backend in dict.fromkeys(likely)]
    found = {location: state for location in expected if (state := location.read())}
    if not any(state.belongs_to(stack) for state in found.values()):
        # Try other project names, then the `pulumi login` backend. Ignore errors: this stack may never have used them.
        elsewhere = [each for location in expected for each in location.neighbours() if each.stack_name == stack.name]
        login = backends.logged_in(project)
        in_login_backend = [Location(project, login, settings.name, stack.name)] if login else []
        for location in elsewhere + in_login_backend:
            with suppress(AgentvmError):
                if (state := location.read()) and (state.belongs_to(stack) or location in in_login_backend):
                    found[location] = state
    if matching := [location for location, state in found.items() if state.belongs_to(stack)]:
        return max(matching, key=lambda location: found[location].written)
    empty = [location for location, state in found.items() if not (state.claim or state.is_another_programs)]
    # If the stack has machines, an empty state is not its real one, but was left by a run with the wrong backend.
    return empty[0] if empty and not stack.has_made_machines else None


def _for_new_stack(stack: StackFiles, configured: tuple[str, str] | None, *, prompted: bool = False) -> Binding:
    backend, source = configured or (backends.OWN, "")
    location = Location(stack.project, backend, program.read(stack.project).name, stack.name)
    if source == _LOGIN_SOURCE:
        name = backends.display_name(stack.project, backend)
        raise InputError(
            f"{stack.name} would keep its state in {name}, which only your `pulumi login` selects",
            'run `eval "$(agentvm env)"` first, to keep it on this computer; or write `backend.url` in Pulumi.yaml',
        )
    _refuse_other_projects_path(stack, backends.directory(stack.project, backend), source)
    if (given := passphrases.from_environment(stack.project)) and given.source == passphrases.FILE_VARIABLE:
        _refuse_other_projects_path(stack, stack.project.root / os.environ[given.source], given.source)
    if not (state := location.read()) and stack.joined:
        raise missing_state_error(stack)
    if state and state.is_another_programs:
        raise InputError(
            f"the Pulumi stack {location} has the resources of another program, which `up` would delete",
            "give this project another `name` in Pulumi.yaml",
        )
    if not passphrases.salt_of(stack):
        passphrases.refuse_empty(stack)
    return for_location(stack, location, prompted=prompted)


def _refuse_other_projects_path(stack: StackFiles, path: Path | None, variable: str) -> None:
    """Raise if `path`, set by `variable`, is in another project's state, as when `agentvm env` was run there."""
    if not path or path.resolve().is_relative_to(stack.project.private().resolve()):
        return
    state_directories = registry.directory().resolve()
    if path.parent.name == ".agentvm" or path.resolve().is_relative_to(state_directories):
        raise InputError(
            f"{variable} names {path}, which is another project's and not {stack.project.root}'s",
            f"run `unset {backends.VARIABLE} {passphrases.FILE_VARIABLE}`",
        )


def _generate_passphrase(stack: StackFiles) -> Passphrase | None:
    if not (path := stack.project.private("passphrase")).exists():
        files.write(path, token_urlsafe(32), 0o600)
    if not path.read_bytes().strip():
        raise InputError(f"{path} is empty", "restore it from a backup; if no stack uses it, delete it")
    return passphrases.generated(stack.project)


def _require_location(stack: StackFiles, bound: Binding, configured: tuple[str, str] | None) -> Binding:
    """Raise if the project name or backend differs from `bound`, unless the state has moved to that backend.

    Return the binding, which is updated and stored after such a move.
    """
    if (name := program.read(stack.project).name) != bound.project:
        raise InputError(
            f"{stack.name} was made in the project {bound.project!r}, and Pulumi.yaml now names it {name!r}",
            f"put the name back; or run `{rebind_command(stack)}`, which gives the state the new name",
        )
    if not configured or configured[0] == bound.backend:
        return bound
    backend, source = configured
    was, now = (backends.display_name(stack.project, each) for each in (bound.backend, backend))
    moved = bound.model_copy(update={"backend": backend})
    with suppress(AgentvmError):
        if not bound.location(stack).holds(stack) and moved.location(stack).holds(stack):
            progress.say(f"The state of {stack.name} has moved from {was} to {now}.")
            record(stack, moved)
            return moved
    undo = {backends.VARIABLE: f"run `unset {source}`", _LOGIN_SOURCE: 'run `eval "$(agentvm env)"`'}
    move = rebind_command(stack, "--backend", backend if backend in (backends.OWN, now) else "URL")
    raise InputError(
        f"nothing was changed, as {stack.name} keeps its state in {was}, and {source} names {now}",
        f"{undo.get(source, 'remove that key')}; or, to move the state there, run `{move}`",
    )


def require_passphrase(stack: StackFiles, bound: Binding) -> None:
    """Raise unless the passphrase in use is the one that the stack was created with."""
    if not bound.salt:
        return
    given, own_file = passphrases.from_environment(stack.project), stack.project.private("passphrase")
    used = given or (passphrases.generated(stack.project) if bound.own_passphrase else None)
    made_with = f"the passphrase in {own_file}" if bound.own_passphrase else "a passphrase of your own"
    rebind = f"`{rebind_command(stack, '--passphrase')}`"
    if not (used and (used.digest == bound.own_passphrase or used.matches(bound.salt))):
        if given:
            problem = f"{given.source} {'has another' if given.value else 'is empty'}"
            undo = f"run `unset {given.source}`" if bound.own_passphrase else f"set {given.source} to the stack's"
            fix = f"{undo}; if you have changed it with `pulumi stack change-secrets-provider`, run {rebind}"
        elif bound.own_passphrase:
            problem, fix = f"that file {'is damaged' if used else 'has gone'}", "restore it from a backup"
        else:
            problem, fix = f"{passphrases.VARIABLE} is not set", f"set it, or {passphrases.FILE_VARIABLE}"
        raise InputError(f"{stack.name} was made with {made_with}, and {problem}", fix)
    if (salt := passphrases.salt_of(stack)) and salt != bound.salt and not used.matches(salt):
        raise InputError(
            f"{stack.name} was made with {made_with}, and the `encryptionsalt` in {stack.file.name} is of another",
            f"restore that line from git; or set {passphrases.VARIABLE} to the new passphrase, and run {rebind}",
        )

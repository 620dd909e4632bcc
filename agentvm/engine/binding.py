"""What a stack was made with: its backend, its project's name and its passphrase.

Pulumi takes all three afresh from the shell and from Pulumi.yaml. With any one changed it finds an empty state, and
then reports that there is nothing to delete, or makes the machines a second time.
"""

import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from agentvm import files, formats, progress
from agentvm.engine import backends
from agentvm.engine import secrets as passphrase
from agentvm.engine import state as states
from agentvm.engine.secrets import Passphrase
from agentvm.engine.state import Location
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.project import program, registry
from agentvm.project.layout import StackFiles

OWN_ENGINE = "AGENTVM_OWN_ENGINE"  # Tells the steps that the command which holds the stack is theirs.

_LOGIN = "`pulumi login`"


class Binding(BaseModel, frozen=True):
    version: Literal[1] = 1
    backend: str
    project: str
    salt: str | None  # Tells the passphrase, and does not give it away. None where a cloud service holds the key.
    own_passphrase: str | None  # The digest of the one that agentvm made. None where the user has their own.

    def location(self, stack: StackFiles) -> Location:
        return Location(stack.project, self.backend, self.project, stack.name)


def recorded(stack: StackFiles) -> Binding | None:
    try:
        return Binding.model_validate_json(formats.read(_file(stack)))
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{_file(stack)} is damaged", "delete it; it is made again from the stack's state") from None


def record(stack: StackFiles, binding: Binding) -> None:
    files.write(_file(stack), binding.model_dump_json(indent=2) + "\n", 0o600)


def require(stack: StackFiles) -> Binding:
    """Return what the stack is bound to, or would be if it were made now. Refuses whatever says otherwise."""
    named = backends.named(stack.project)
    if not (bound := existing(stack)):
        return _for_new_stack(stack, named)
    require_passphrase(stack, bound := _require_location(stack, bound, named))
    return bound


def require_under_pulumi(stack: StackFiles) -> None:
    """The same for the program and the steps, under a Pulumi that the user started."""
    if os.environ.get(OWN_ENGINE):
        return
    login = backends.logged_in(stack.project)
    if not (used := backends.named(stack.project) or (login and (login, _LOGIN))):
        return  # Pulumi cannot run without a backend, so this is a test of the program under its mocks.
    # With no passphrase in the environment, Pulumi has asked for one, and has checked it against the stack's file.
    was_typed = not passphrase.given(stack.project)
    if bound := existing(stack, was_typed=was_typed):
        _require_location(stack, bound, used)
        if not was_typed:
            require_passphrase(stack, bound)
    else:
        passphrase.refuse_empty(stack)
        settle(stack, _for_new_stack(stack, used, was_typed=was_typed))


def existing(stack: StackFiles, *, was_typed: bool = False) -> Binding | None:
    """Return the record. A stack from before there were records, or from another computer, is looked for."""
    if not (bound := recorded(stack)) and (found := _look_for(stack)):
        record(stack, bound := at(stack, found, was_typed=was_typed))
        states.keep_copy(stack, found.read())
    return bound


def settle(stack: StackFiles, binding: Binding) -> None:
    """Record it, now that Pulumi has made the stack and given it a salt."""
    salted, before = binding.model_copy(update={"salt": passphrase.salt_of(stack) or binding.salt}), recorded(stack)
    # Machines that are older than the record were made with a state that is elsewhere, and that is the one to find.
    if salted != before and (before or not stack.has_made_machines):
        record(stack, salted)


def at(stack: StackFiles, location: Location, *, was_typed: bool = False) -> Binding:
    """Return a binding to that state, and to the passphrase that opens the stack's file or that a new one would get."""
    salt, own, given = passphrase.salt_of(stack), passphrase.own(stack.project), passphrase.given(stack.project)
    to_users = Binding(backend=location.backend, project=location.project_name, salt=salt, own_passphrase=None)
    if not (salt or given):
        own = _made_passphrase(stack)
    if own and (own.opens(salt) if salt else not given or given.value == own.value):
        return to_users.model_copy(update={"own_passphrase": own.digest})
    if not salt or was_typed or (given and given.opens(salt)):
        return to_users
    if stack.joined:
        raise FailedError(
            "this computer lacks the stack's passphrase",
            f"set {passphrase.VARIABLE} to it: see .agentvm/passphrase on the computer that made the stack",
        )
    tried = " or ".join(each.source for each in (given, own) if each)
    raise FailedError(
        f"{stack.file.name} was encrypted with another passphrase" + (f" than the one in {tried}" if tried else ""),
        f"set {passphrase.VARIABLE} to it; for a new stack, delete the file's secrets and its `encryptionsalt` line",
    )


def in_named_backend(stack: StackFiles) -> Binding | None:
    """Return the binding that the stack would have in the backend that the user names, if that is another."""
    bound, named = existing(stack), backends.named(stack.project)
    return bound.model_copy(update={"backend": named[0]}) if bound and named and named[0] != bound.backend else None


def command(stack: StackFiles, *options: str) -> str:
    return shlex.join(["agentvm", "rebind", "--stack", stack.name, *options])


def no_state(stack: StackFiles) -> FailedError:
    cause = f"nothing was changed, as this computer lacks Pulumi's state of {stack.name!r}"
    return FailedError(cause, states.SHARE_STATE)


def _file(stack: StackFiles) -> Path:
    return stack.private("binding.json")


def _look_for(stack: StackFiles) -> Location | None:
    """In each backend that the stack may have been made in, since this shell need not be the one that made it."""
    project, name = stack.project, program.read(stack.project)
    has_secrets = b"secure:" in stack.file.read_bytes()
    if not (stack.used or stack.joined or has_secrets):
        return None
    urls = filter(None, [os.environ.get(backends.VARIABLE), name.backend_url])
    likely = [*(backends.spelled(project, url) for url in urls), backends.OWN]
    here = [Location(project, backend, name.name, stack.name) for backend in dict.fromkeys(likely)]
    found = {location: state for location in here if (state := location.read())}
    if not any(state.is_of(stack) for state in found.values()):
        # The project may have been renamed already. The login may be for other work, and out of reach.
        further = [each for location in here for each in location.neighbours() if each.stack_name == stack.name]
        login = backends.logged_in(project)
        at_login = [Location(project, login, name.name, stack.name)] if login else []
        for location in further + at_login:
            with suppress(AgentvmError):
                if (state := location.read()) and (state.is_of(stack) or location in at_login):
                    found[location] = state
    if ours := [location for location, state in found.items() if state.is_of(stack)]:
        return max(ours, key=lambda location: found[location].written)
    empty = [location for location, state in found.items() if not (state.claim or state.is_another_programs)]
    # An empty state says nothing of a stack that has machines. It is what a command in the wrong shell left.
    return empty[0] if empty and not stack.has_made_machines else None


def _for_new_stack(stack: StackFiles, named: tuple[str, str] | None, *, was_typed: bool = False) -> Binding:
    backend, source = named or (backends.OWN, "")
    location = Location(stack.project, backend, program.read(stack.project).name, stack.name)
    if source == _LOGIN:
        raise InputError(
            f"{stack.name} would keep its state in {backends.shown(stack.project, backend)}, which only a login names",
            'run `eval "$(agentvm env)"` first, to keep it on this computer; or write `backend.url` in Pulumi.yaml',
        )
    _refuse_another_projects(stack, backends.directory(stack.project, backend), source)
    if (given := passphrase.given(stack.project)) and given.source == passphrase.FILE_VARIABLE:
        _refuse_another_projects(stack, stack.project.root / os.environ[given.source], given.source)
    if not (state := location.read()) and stack.joined:
        raise no_state(stack)
    if state and state.is_another_programs:
        raise InputError(
            f"the Pulumi stack {location} has the resources of another program, which `up` would delete",
            "give this project another `name` in Pulumi.yaml",
        )
    if not passphrase.salt_of(stack):
        passphrase.refuse_empty(stack)
    return at(stack, location, was_typed=was_typed)


def _refuse_another_projects(stack: StackFiles, path: Path | None, variable: str) -> None:
    """A shell may still have the variables that were made for another project."""
    if not path or path.resolve().is_relative_to(stack.project.private().resolve()):
        return
    stores = registry.directory().resolve()
    if path.parent.name == ".agentvm" or path.resolve().is_relative_to(stores):
        raise InputError(
            f"{variable} names {path}, which is another project's and not {stack.project.root}'s",
            f"run `unset {backends.VARIABLE} {passphrase.FILE_VARIABLE}`",
        )


def _made_passphrase(stack: StackFiles) -> Passphrase:
    if not (own := passphrase.own(stack.project)):
        files.write(stack.project.private("passphrase"), secrets.token_urlsafe(32), 0o600)
        return _made_passphrase(stack)
    if not own.value:
        raise InputError(f"{own.source} is empty", "restore it from a backup; if no stack uses it, delete it")
    return own


def _require_location(stack: StackFiles, bound: Binding, named: tuple[str, str] | None) -> Binding:
    if (name := program.read(stack.project).name) != bound.project:
        raise InputError(
            f"{stack.name} was made in the project {bound.project!r}, and Pulumi.yaml now names it {name!r}",
            f"put the name back; or run `{command(stack)}`, which gives the state the new name",
        )
    return _follow(stack, bound, *named) if named and named[0] != bound.backend else bound


def _follow(stack: StackFiles, bound: Binding, backend: str, source: str) -> Binding:
    """Go with a state that has left its backend for the one that is named. Refuse any other change."""
    was, now = (backends.shown(stack.project, each) for each in (bound.backend, backend))
    moved = bound.model_copy(update={"backend": backend})
    with suppress(AgentvmError):
        if not bound.location(stack).holds(stack) and moved.location(stack).holds(stack):
            progress.say(f"The state of {stack.name} has moved from {was} to {now}.")
            record(stack, moved)
            return moved
    undo = {backends.VARIABLE: f"run `unset {source}`", _LOGIN: 'run `eval "$(agentvm env)"`'}
    move = command(stack, "--backend", backend if backend in (backends.OWN, now) else "URL")
    raise InputError(
        f"nothing was changed, as {stack.name} keeps its state in {was}, and {source} names {now}",
        f"{undo.get(source, 'remove that key')}; or, to move the state there, run `{move}`",
    )


def require_passphrase(stack: StackFiles, bound: Binding) -> None:
    if not bound.salt:
        return
    given, own_file = passphrase.given(stack.project), stack.project.private("passphrase")
    used = given or (passphrase.own(stack.project) if bound.own_passphrase else None)
    made_with = f"the passphrase in {own_file}" if bound.own_passphrase else "a passphrase of your own"
    rebind = f"`{command(stack, '--passphrase')}`"
    if not (used and (used.digest == bound.own_passphrase or used.opens(bound.salt))):
        if given:
            other = f"{given.source} {'has another' if given.value else 'is empty'}"
            undo = f"run `unset {given.source}`" if bound.own_passphrase else f"set {given.source} to the stack's"
            fix = f"{undo}; if you have changed it with `pulumi stack change-secrets-provider`, run {rebind}"
        elif bound.own_passphrase:
            other, fix = f"that file {'is damaged' if used else 'has gone'}", "restore it from a backup"
        else:
            other, fix = f"{passphrase.VARIABLE} is not set", f"set it, or {passphrase.FILE_VARIABLE}"
        raise InputError(f"{stack.name} was made with {made_with}, and {other}", fix)
    if (salt := passphrase.salt_of(stack)) and salt != bound.salt and not used.opens(salt):
        raise InputError(
            f"{stack.name} was made with {made_with}, and the `encryptionsalt` in {stack.file.name} is of another",
            f"restore that line from git; or set {passphrase.VARIABLE} to the new passphrase, and run {rebind}",
        )

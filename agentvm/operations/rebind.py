"""The `rebind` operation, which reconnects a stack to its Pulumi state, or moves that state. No VM is touched.

The state is written to its new place before it is removed from the old one, so an interruption loses nothing.
"""

from contextlib import suppress
from dataclasses import replace

from agentvm.engine import backends, binding, passphrases, recovery
from agentvm.engine.binding import Binding
from agentvm.engine.cli import Engine
from agentvm.engine.state import DamagedStateError, Location, State, read_backup
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.finding import Finding
from agentvm.guest.deployment import Deployment
from agentvm.operations import lock
from agentvm.project import StackFiles, program

_STACK_FILE_SUFFIXES = ("ca.pem", "computers.json", "deploy-keys")  # A stack's other files: stacks/STACK.SUFFIX.


def rebind(stack: StackFiles, *, backend: str | None, accept_passphrase: bool, back_to: str | None) -> list[str]:
    """Reconnect the stack to its Pulumi state, or move that state. Return a sentence for each thing that was done."""
    if not back_to:
        recovery.require_own_name(stack)
    bound_stack = _stack_under_old_name(stack, back_to) if back_to else stack
    with lock.command_lock(bound_stack):
        done = _rename_files(stack, bound_stack) if back_to else []
        return done + _update_binding(bound_stack, stack.name, backend, accept_passphrase)


def diagnose(deployment: Deployment) -> list[Finding]:
    """Report a problem if the stack has machines but Pulumi's state is missing."""
    if deployment.files.joined and not binding.recorded(deployment.files):
        return []  # A computer added with `agentvm join` works without Pulumi's state.
    try:
        recovery.require_state(deployment.files, deployment.host.installation.machines_in_use)
    except AgentvmError as error:
        return [Finding("state", "problem", error.cause.removeprefix("nothing was changed, as "), error.fix)]
    return []


def _stack_under_old_name(stack: StackFiles, name: str) -> StackFiles:
    former = StackFiles(stack.project, name)
    if stack.used or not former.used or former.file.exists():
        raise InputError(
            f"{stack.name} is not a stack that was made here as {name} and then renamed",
            "name the stack as its file now does with --stack, and as it was made with --back-to",
        )
    return former


def _rename_files(stack: StackFiles, former: StackFiles) -> list[str]:
    for suffix in _STACK_FILE_SUFFIXES:
        now, before = (each.file.with_name(f"{each.name}.{suffix}") for each in (stack, former))
        if now.exists() and not before.exists():
            now.rename(before)
    stack.file.rename(former.file)
    return [f"Renamed stacks/{stack.file.name} back to {former.file.name}."]


def _update_binding(stack: StackFiles, name_in_file: str, backend: str | None, accept_passphrase: bool) -> list[str]:
    """Record which passphrase, backend and project name the stack uses from now on, and move its state to match."""
    project, done = stack.project, []
    bound = binding.existing(stack) or binding.require(stack)
    if accept_passphrase:
        passphrases.refuse_empty(stack)
        binding.record(stack, bound := binding.for_location(stack, bound.location(stack)))
        passphrase = "the passphrase that agentvm made" if bound.own_passphrase else "your passphrase"
        done.append(f"{stack.name} now has {passphrase}.")
    binding.require_passphrase(stack, bound)
    new_backend = backend if backend in (None, backends.OWN) else backends.normalize(project, str(backend))
    wanted = bound.model_copy(update={"backend": new_backend or bound.backend, "project": program.read(project).name})
    done += _move_state(stack, bound, wanted, name_in_file)
    if (named := backends.configured(project)) and named[0] != wanted.backend:
        done.append(f"Now change or remove {named[1]}, which names another backend.")
    return done


def _move_state(stack: StackFiles, bound: Binding, wanted: Binding, name_in_file: str) -> list[str]:
    """Write the stack's newest Pulumi state to the `wanted` location, and then remove it from the old location."""
    old, new = bound.location(stack), wanted.location(stack)
    at_target = _read_state(new, set_aside=True)
    if at_target and not at_target.belongs_to(stack) and (at_target.claim or at_target.is_another_programs):
        raise InputError(f"{new} is another stack's state", "name another backend, or another project in Pulumi.yaml")
    at_target = at_target if at_target and at_target.belongs_to(stack) else None
    # A rename may have left the state under another name. If `new` has it, any such copy is the user's and must stay.
    renamed = [] if at_target else [replace(new, backend=bound.backend, stack_name=name_in_file), *old.neighbours()]
    source, state = _find_first_state(stack, [each for each in (old, *renamed) if each != new])
    if not (state or at_target) and stack.joined and not _read_state(old):
        # Another computer that shares the stack may have moved the state, so restoring our backup could duplicate it.
        raise binding.missing_state_error(stack)
    if not (state or at_target or stack.joined) and stack.has_made_machines:
        state = read_backup(stack)
        if not state:
            raise FailedError(
                f"{stack.name} has machines, but {old} does not know them, and agentvm has no copy of their state",
                "restore it from a backup, or name the backend that has it with --backend",
            )
    if at_target and (not state or at_target.written >= state.written):
        state = at_target

    engine = Engine(stack, moving_to=wanted)

    def write_to_target() -> None:
        engine.select()
        if state:
            engine.import_state(state.renamed(wanted.project, stack.name).exported)

    if not at_target or state is not at_target:
        write_to_target()
    engine.back_up_state()
    binding.record(stack, wanted.model_copy(update={"salt": passphrases.salt_of(stack) or wanted.salt}))
    if source:
        source.remove(engine.environment())  # A tool still set to the old location must not find stale state.
        if not new.holds(stack):  # Both URLs led to the same backend, so removing the old state removed the new.
            write_to_target()
        return [f"Moved the state from {source} to {new}."]
    if state and not at_target:
        return [f"Put back the state as agentvm last saw it, as {new}."]
    return [f"The state is now {new}."] if new != old else []


def _find_first_state(stack: StackFiles, locations: list[Location]) -> tuple[Location | None, State | None]:
    for location in dict.fromkeys(locations):
        if (state := _read_state(location)) and state.belongs_to(stack):
            return location, state
    return None, None


def _read_state(location: Location, *, set_aside: bool = False) -> State | None:
    """Return the state, or None if it is missing or damaged. With `set_aside`, rename a damaged file to *.damaged."""
    with suppress(DamagedStateError):
        return location.read()
    if set_aside and (file := location.file):
        file.rename(file.with_suffix(".json.damaged"))
    return None

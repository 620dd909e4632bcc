"""`rebind`. It moves Pulumi's state and renames files, and does nothing to any machine.

The state is put in its new place before it leaves the old one, so an interruption loses nothing.
"""

from contextlib import suppress
from dataclasses import replace

from filelock import FileLock, Timeout

from agentvm.engine import backends, binding, locks, recovery, renames, secrets
from agentvm.engine import state as states
from agentvm.engine.binding import Binding
from agentvm.engine.cli import Engine
from agentvm.engine.state import DamagedStateError, Location, State
from agentvm.errors import AgentvmError, FailedError, InputError
from agentvm.finding import Finding
from agentvm.guest.deployment import Deployment
from agentvm.project import StackFiles, program

_BESIDE_THE_STACK_FILE = ("ca.pem", "computers.json", "deploy-keys")


def rebind(stack: StackFiles, *, backend: str | None, take_passphrase: bool, back_to: str | None) -> list[str]:
    """Return what was done, as sentences."""
    if not back_to:
        renames.require_own_name(stack)
    bound_stack = _former(stack, back_to) if back_to else stack
    try:
        with FileLock(locks.command_lock(bound_stack), timeout=0):
            locks.refuse_beside_engine(Engine(bound_stack))
            done = _rename_files(stack, bound_stack) if back_to else []
            return done + _rebind(bound_stack, stack.name, backend, take_passphrase)
    except Timeout:
        raise FailedError(f"another agentvm command is changing {bound_stack.name}", "wait for it") from None


def diagnose(deployment: Deployment) -> list[Finding]:
    if deployment.files.joined and not binding.recorded(deployment.files):
        return []  # It does its daily work without the state.
    try:
        recovery.require_state(deployment.files, deployment.host.installation.machines_in_use)
    except AgentvmError as error:
        return [Finding("state", "problem", error.cause.removeprefix("nothing was changed, as "), error.fix)]
    return []


def _former(stack: StackFiles, name: str) -> StackFiles:
    former = StackFiles(stack.project, name)
    if stack.used or not former.used or former.file.exists():
        raise InputError(
            f"{stack.name} is not a stack that was made here as {name} and then renamed",
            "name the stack as its file now does with --stack, and as it was made with --back-to",
        )
    return former


def _rename_files(stack: StackFiles, former: StackFiles) -> list[str]:
    for ending in _BESIDE_THE_STACK_FILE:
        now, before = (each.file.with_name(f"{each.name}.{ending}") for each in (stack, former))
        if now.exists() and not before.exists():
            now.rename(before)
    stack.file.rename(former.file)
    return [f"Renamed stacks/{stack.file.name} back to {former.file.name}."]


def _rebind(stack: StackFiles, other_name: str, backend: str | None, take_passphrase: bool) -> list[str]:
    project, done = stack.project, []
    bound = binding.existing(stack) or binding.require(stack)
    if take_passphrase:
        secrets.refuse_empty(stack)
        binding.record(stack, bound := binding.at(stack, bound.location(stack)))
        done.append(
            f"{stack.name} now has {'the passphrase that agentvm made' if bound.own_passphrase else 'your passphrase'}."
        )
    binding.require_passphrase(stack, bound)
    spelled = backend if backend in (None, backends.OWN) else backends.spelled(project, str(backend))
    wanted = bound.model_copy(update={"backend": spelled or bound.backend, "project": program.read(project).name})
    done += _move_state(stack, bound, wanted, other_name)
    if (named := backends.named(project)) and named[0] != wanted.backend:
        done.append(f"Now change or remove {named[1]}, which names another backend.")
    return done


def _move_state(stack: StackFiles, bound: Binding, wanted: Binding, other_name: str) -> list[str]:
    old, new = bound.location(stack), wanted.location(stack)
    there = _read(new, set_aside=True)
    if there and not there.is_of(stack) and (there.claim or there.is_another_programs):
        raise InputError(f"{new} is another stack's state", "name another backend, or another project in Pulumi.yaml")
    there = there if there and there.is_of(stack) else None
    # Where the state is in its place, a copy under some other name is the user's own business.
    renamed = [] if there else [replace(new, backend=bound.backend, stack_name=other_name), *old.neighbours()]
    source, state = _first_with_state(stack, [each for each in (old, *renamed) if each != new])
    if not (state or there) and stack.joined and not _read(old):
        raise binding.no_state(stack)  # Another computer may have moved it, and this one's copy would be a second.
    if not (state or there or stack.joined) and stack.has_made_machines:
        state = _kept_copy(stack, old)
    if there and (not state or there.written >= state.written):
        state = there

    engine = Engine(stack, moving_to=wanted)

    def put_in_place() -> None:
        engine.select()
        if state:
            engine.import_state(state.renamed(wanted.project, stack.name).exported)

    if not there or state is not there:
        put_in_place()
    engine.keep_copy()
    binding.record(stack, wanted.model_copy(update={"salt": secrets.salt_of(stack) or wanted.salt}))
    if source:
        source.remove(engine.environment())  # Or whatever still names it would work from a copy that grows stale.
        if not new.holds(stack):  # The two were one backend, under two addresses.
            put_in_place()
        return [f"Moved the state from {source} to {new}."]
    if state and not there:
        return [f"Put back the state as agentvm last saw it, as {new}."]
    return [f"The state is now {new}."] if new != old else []


def _first_with_state(stack: StackFiles, locations: list[Location]) -> tuple[Location | None, State | None]:
    for location in dict.fromkeys(locations):
        if (state := _read(location)) and state.is_of(stack):
            return location, state
    return None, None


def _kept_copy(stack: StackFiles, missing: Location) -> State:
    if not (state := states.kept_copy(stack)):
        raise FailedError(
            f"{stack.name} has machines, but {missing} does not know them, and agentvm has no copy of their state",
            "restore it from a backup, or name the backend that has it with --backend",
        )
    return state


def _read(location: Location, *, set_aside: bool = False) -> State | None:
    with suppress(DamagedStateError):
        return location.read()
    if set_aside and (file := location.file):
        file.rename(file.with_suffix(".json.damaged"))
    return None

"""Comparing two git revisions of a project. This runs none of its code, and needs no host, state or secret.

The old side is assumed to be deployed and running. Unfetched work and the host's image cache are not known.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from agentvm.errors import InputError
from agentvm.policy import proof, rendering
from agentvm.policy.access import StackVersion
from agentvm.project import Project, StackFiles, agent_releases, history, pins, program, tools
from agentvm.review import versions
from agentvm.review.summary import Detail, Summary
from agentvm.spec import Stack, Template
from agentvm.spec.paths import script_file, split_copy


def compare(project: Project, revisions: str, stack: str | None) -> list[Summary]:
    """Return a summary of the named stack, or else of each stack that has changed. Raise if a new side is invalid.

    `revisions` is `A..B`, `A...B`, or one revision to compare with the working tree.
    """
    old, new = history.split_range(project.root, revisions)
    with ExitStack() as copies:
        before = copies.enter_context(history.copy_of(project, old, stack))
        after = copies.enter_context(history.copy_of(project, new, stack)) if new else project
        names = sorted({*before.stack_names(), *after.stack_names()})
        if stack and stack not in names:
            raise InputError(f"neither side has a stack {stack!r}", "leave out --stack, to compare every stack")
        comparison = _Comparison(project, before, after, old, history.changed_files(project.root, old, new))
        try:
            summaries = [comparison.summarise(name) for name in ([stack] if stack else names)]
        except InputError as error:
            raise InputError(history.error_at(new, after, error), error.fix) if new else error from None
    return [summary for summary in summaries if stack or not summary.is_empty]


@dataclass(frozen=True)
class _Comparison:
    project: Project
    before: Project
    after: Project
    old_revision: str
    changed: set[Path]

    def summarise(self, name: str) -> Summary:
        old_files, new_files = StackFiles(self.before, name), StackFiles(self.after, name)
        if not new_files.file.exists():
            text = "the stack file is removed, which deletes no machine; run `agentvm down --all` before removing it"
            return Summary(name, settings=[Detail(None, text)])
        notes, old, held = [], None, {}
        try:
            if old_files.file.exists():
                held = _roster_slots(old_files)
                old = history.current(old_files, held, origin=self.project)
                held |= _slots(old.stack, history.guests_that_set_slots(old_files))
        except InputError as error:
            cause = history.error_at(self.old_revision, self.before, error)
            notes.append(f"The stack is shown as new, since it is invalid {cause}")
        new = history.current(new_files, _roster_slots(new_files) or held, origin=self.project)
        proof.require_proof(new.stack, rendering.render(new.stack, new.forges))
        # Only the computer that ran `up` knows the other guests' slots. They stay where they are, unless given one.
        unknown = _slots(new.stack, set(_slots(old.stack, set(old.stack.guests))) - set(held)) if old else {}
        summary = versions.summarise(
            name,
            _with_slots_of(old, new.stack, set(unknown)) if old else None,
            new,
            changed_inputs=list(self._changed_inputs(new.stack.template)),
            unknown_slots=unknown.keys() & history.guests_that_set_slots(new_files),
        )
        if summary.replaced or summary.deleted:
            notes.append("Unfetched work is not known here. `up` refuses to delete a guest that holds any.")
        settings = [*summary.settings, *(self._changed_guest_files(old.stack, new.stack) if old else ())]
        return replace(summary, settings=settings, files=self._other_files(name), notes=[*summary.notes, *notes])

    def _changed_inputs(self, template: Template) -> Iterator[str]:
        """Describe each change to a file or a pin that the image is baked from."""
        for key, value in template.model_dump(include={"setup", "cloud_config"}).items():
            if value and self._has_changed(value.strip()):
                yield f"a change to {value.strip()} (template.{key})"
        agents = [agent_releases.pin_name(*each) for each in template.agent_versions.items()]
        used = [*agents, template.image, template.node and pins.node_name(template.node)]
        used += [tool.name for tool in tools.wanted(template)]
        new_pins, new_patches = pins.load(self.after), pins.patches_requested(self.after)
        try:
            old_pins, old_patches = pins.load(self.before), pins.patches_requested(self.before)
        except InputError:
            yield "pins.json or patches.json was damaged"
            return
        for name in (each for each in used if isinstance(each, str) and old_pins.get(each) != new_pins.get(each)):
            yield f"{name} is now pinned to {new_pins[name].url}" if name in new_pins else f"{name} is pinned afresh"
        if old_patches != new_patches:
            yield "a change to patches.json, which asks for the distribution's updates"

    def _changed_guest_files(self, old: Stack, new: Stack) -> Iterator[Detail]:
        for name in filter(old.guests.__contains__, new.guests):
            sources = (split_copy(entry)[0] for entry in new.guests[name].home if entry in old.guests[name].home)
            yield from (Detail(name, f"home gets the changed {each}") for each in sources if self._has_changed(each))
            if (script := script_file(new.guests[name].setup)) and self._has_changed(script):
                yield Detail(name, f"setup runs the changed {script}")

    def _other_files(self, stack: str) -> list[str]:
        """List the changed files that `up` would run or trust: the program, and the stack's roster and CA."""
        root = self.project.root.resolve()
        trusted = {*program.PROJECT_FILES, f"stacks/{stack}.computers.json", f"stacks/{stack}.ca.pem"}
        paths = (path.relative_to(root).as_posix() for path in self.changed if path.is_relative_to(root))
        return sorted(path for path in paths if path in trusted or path.endswith((".py", ".pyc", ".so")))

    def _has_changed(self, name: str) -> bool:
        """Return whether a file or directory that the stack names, or the target of a link there, has changed."""
        if not name.isprintable():
            return False  # This is a script, and not the name of one.
        path = self.project.root.resolve() / name
        places = {os.path.normpath(path), os.path.realpath(path)}
        return any(each.is_relative_to(place) for each in self.changed for place in places)


def _roster_slots(files: StackFiles) -> dict[str, int]:
    return dict(roster.slots) if (roster := files.roster()) else {}


def _slots(stack: Stack, guests: set[str]) -> dict[str, int]:
    return {name: guest.slot for name, guest in stack.guests.items() if guest.slot and name in guests}


def _with_slots_of(version: StackVersion, other: Stack, guests: set[str]) -> StackVersion:
    """Return `version` with these guests in the slots that they have in `other`."""
    moved = {
        name: version.stack.guests[name].model_copy(update={"slot": guest.slot, "address": guest.address})
        for name, guest in other.guests.items()
        if name in guests
    }
    return replace(version, stack=version.stack.model_copy(update={"guests": version.stack.guests | moved}))

"""Summarising the step from one version of a stack file to another, with no host to ask."""

from collections.abc import Collection, Iterator
from typing import Any

from agentvm.agents import AGENTS
from agentvm.guest import firewall_changes
from agentvm.guest.configure import Settings
from agentvm.policy import diff
from agentvm.policy.access import StackVersion
from agentvm.review import machines
from agentvm.review.summary import Detail, MachineChange, Summary
from agentvm.spec import Machine, ProxmoxHostSpec, Stack, lasting_machines

# These keys show as access, or as a change to the gateway.
_REPORTED_KEYS = {"network.workstations", "network.local", "network.slots", "network.gateway_id"}
_KEYS_OUTSIDE_THE_IMAGE = {"id", "address"}


def summarise(
    name: str,
    old: StackVersion | None,
    new: StackVersion,
    *,
    changed_inputs: Collection[str] = (),
    unknown_slots: Collection[str] = (),
) -> Summary:
    """Describe what `up` would do if `old` were deployed and running. `old` is None if the stack is new.

    `changed_inputs` describes the changes to the image's inputs that are outside the stack file. `unknown_slots` are
    the guests that `new` puts in a slot, and that may be in any slot now.
    """
    access = diff.changes(old.facts() if old else None, new.facts())
    reasons = [*machines.differences(*map(_image_keys, (old.stack, new.stack))), *changed_inputs] if old else []
    bakes = not old or bool(reasons)
    template = "bake an image, unless the host has it cached" + (f": {'; '.join(reasons)}" if reasons else "")
    return Summary(
        name,
        access=[change for change in access if change.kind not in ("added", "removed")],  # These show as machines.
        machines=list(_machine_changes(old, new, unknown_slots)),
        bakes=bakes,
        template=template if bakes else None,
        settings=[*(_setting_changes(old, new) if old else ()), *_port_changes(old, new)],
        notes=list(_notes(old.stack, new.stack, bakes=bakes)) if old else [],
    )


def _machine_changes(
    old: StackVersion | None, new: StackVersion, unknown_slots: Collection[str]
) -> Iterator[MachineChange]:
    before = {machine.name: machine for machine in lasting_machines(old.stack)} if old else {}
    for machine in lasting_machines(new.stack):
        name, guest = machine.name, new.stack.guests.get(machine.name)
        if not old or not (was := before.pop(name, None)):
            yield machines.creation(machine, guest.egress if guest else None)
        elif reasons := machines.reasons_to_replace(was, machine):
            yield MachineChange(name, "replace", "; ".join(reasons))
        elif name in unknown_slots:
            yield MachineChange(name, "replace", f"unless it is in slot {machine.slot} already")
        elif reasons := machines.reasons_to_restart(was, machine) or _other_reasons_to_restart(old, new, machine):
            yield MachineChange(name, "restart", "; ".join(reasons))
    yield from (MachineChange(name, "delete") for name in before)


def _other_reasons_to_restart(old: StackVersion, new: StackVersion, machine: Machine) -> list[str]:
    if machines.differences(*(each.stack.host.model_dump(include={"acceleration"}) for each in (old, new))):
        return ["if host.acceleration switches between KVM and emulation"]
    # Only Proxmox keeps a connection open once the rule that allowed it is gone.
    texts = old.firewall(machine.name), new.firewall(machine.name)
    is_needed = isinstance(new.stack.host, ProxmoxHostSpec) and firewall_changes.removes_access(*texts)
    return [machines.NARROWER_FIREWALL] if is_needed else []


def _setting_changes(old: StackVersion, new: StackVersion) -> Iterator[Detail]:
    reported = {*_REPORTED_KEYS, *(old.facts().settings.keys() & new.facts().settings.keys())}
    before, after = ({k: v for k, v in _other_keys(each.stack).items() if k not in reported} for each in (old, new))
    yield from (Detail(None, text) for text in machines.differences(before, after))
    for name in filter(old.stack.guests.__contains__, new.stack.guests):
        # `runs.author` is among the keys above, so it is not repeated for each guest.
        was, now = (Settings.for_guest(each.stack, name).model_copy(update={"author": None}) for each in (old, new))
        yield from machines.setting_changes(name, was, now)


def _port_changes(old: StackVersion | None, new: StackVersion) -> Iterator[Detail]:
    for name, guest in new.stack.guests.items():
        was = old.stack.guests.get(name) if old else None
        yield from machines.port_changes(name, was.ports if was else (), guest.ports)


def _other_keys(stack: Stack) -> dict[str, Any]:
    """Return the values that reach no guest and are not baked into the image, by their dotted keys."""
    sections = stack.model_dump(mode="json", exclude={"guests", "services", "template"})
    sections["template"] = stack.template.model_dump(mode="json", include=_KEYS_OUTSIDE_THE_IMAGE)
    sections |= {f"repos.{name}": keys for name, keys in sections.pop("repos").items()}
    for name, guest in stack.guests.items():
        sections[f"guests.{name}"] = guest.model_dump(include={"default", "clean", "reserved"}, exclude_defaults=True)
    return {
        f"{section}.{key}": value
        for section, keys in sections.items()
        for key, value in keys.items()
        if value not in (None, "", {}, [])
    }


def _image_keys(stack: Stack) -> dict[str, Any]:
    absent = AGENTS.keys() - stack.template.agents
    keys = stack.template.model_dump(mode="json", exclude=_KEYS_OUTSIDE_THE_IMAGE | absent)
    keys |= {key: sorted(keys[key]) for key in ("packages", "toolchains", "agents")}
    return {f"template.{key}": value for key, value in keys.items()}


def _notes(old: Stack, new: Stack, *, bakes: bool) -> Iterator[str]:
    if old.host.kind != new.host.kind:
        yield "`up` will refuse this, since a stack cannot move to another host."
    for name, guest in new.guests.items():
        was = old.guests.get(name)
        if was and guest.disk < was.disk and (was.id, was.address) == (guest.id, guest.address):
            yield f"`up` will refuse this, since {name}'s disk cannot shrink."
    if bakes and old.guests.keys() & new.guests.keys():
        yield "Existing guests keep their disks until `agentvm rebuild`."

"""Summarising Pulumi's plan for a deployed stack. What no line of the summary accounts for is listed as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from agentvm.engine import secret_store
from agentvm.engine.resources import PlannedChange, Resource, steps_of_kind
from agentvm.guest import applied, bake, supplies
from agentvm.guest.configure import Settings
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.policy import diff
from agentvm.policy.access import StackVersion, during_setup_of
from agentvm.review import machines
from agentvm.review.deployed import Deployed
from agentvm.review.summary import Detail, MachineChange, ResourceChange, Summary
from agentvm.spec import Recipe, grantable, lasting_machines, names, secret_uses
from agentvm.spec.machine import GATEWAY

_NOT_CHANGES = ("same", "refresh", "read")
_HALVES_OF_A_REPLACEMENT = ("create-replacement", "delete-replaced")
# An owner's program can put resources of its own under a guest, so only these types are taken for agentvm's.
_OWN_TYPE_PREFIXES = ("agentvm:index:", "pulumi-python:dynamic/agentvm:")
_OWN_PLUGIN_KINDS = ("File", "FileLegacy", "IpsetLegacy", "OptionsLegacy", "RulesLegacy", "VmLegacy")
_FIREWALL = "agentvm:index:GuestFirewall"


def summarise(deployment: Deployment, resources: Sequence[Resource], changes: Sequence[PlannedChange]) -> Summary:
    """Describe what `up` would do, given Pulumi's state and its plan. This searches no guest for unfetched work.

    If the state is empty, there need be no plan: everything in the stack file is then created.
    """
    return _Plan(deployment, resources, changes).summary()


class _Plan:
    def __init__(self, deployment: Deployment, resources: Sequence[Resource], changes: Sequence[PlannedChange]) -> None:
        self._deployment = deployment
        self._deployed = Deployed(deployment, applied.from_state(resources))
        self._applied = self._deployed.applied
        self._declared = {machine.name: machine for machine in lasting_machines(deployment.stack)}
        self._names = {*self._declared, *self._applied.machines, *(x.name for x in steps_of_kind(resources, "Seed"))}
        self._changes = _distinct_changes(changes)
        self._is_new = not steps_of_kind(resources, "Claim")
        self._creates_all = not (resources or changes)

    def summary(self) -> Summary:
        template, bakes = self._template_change()
        summary = Summary(
            self._deployment.files.name,
            access=self._access,
            machines=list(self._machine_changes.values()),
            bakes=bakes,
            template=template,
            drift=self._deployed.drift(),
            plan=list(map(_listed, self._changes)),
        )
        summary = replace(summary, settings=list(self._setting_changes(summary)), notes=list(self._notes()))
        return replace(summary, resources=[_listed(x) for x in self._changes if not self._is_explained(x, summary)])

    @cached_property
    def _access(self) -> list[diff.AccessChange]:
        version = StackVersion(self._deployment.with_host_ranges, self._deployment.forges, names.presets())
        found = diff.changes(self._deployed.facts(), version.facts())
        return [change for change in found if change.kind not in ("added", "removed")]  # These show as machines.

    @cached_property
    def _machine_changes(self) -> dict[str, MachineChange]:
        found = (self._machine_change(name) for name in (*self._declared, *sorted(self._names - {*self._declared})))
        return {change.name: change for change in found if change}

    def _machine_change(self, name: str) -> MachineChange | None:
        operations = {x.operation for x in self._changes if x.resource.is_vm and self._machine_of(x.resource) == name}
        before, machine = self._applied.machines.get(name), self._declared.get(name)
        if "delete" in operations:
            return MachineChange(name, "delete")
        if not machine:
            return None
        if "replace" in operations:
            reasons = machines.reasons_to_replace(before.machine, machine) if before else []
            return MachineChange(name, "replace", "; ".join(reasons))
        if "create" in operations or self._creates_all:
            if before:
                return MachineChange(name, "create", "its VM is gone or damaged")
            guest = self._deployment.stack.guests.get(name)
            return machines.creation(machine, guest.egress if guest else None)
        if reasons := self._deployed.reasons_to_restart(machine):
            return MachineChange(name, "restart", "; ".join(reasons))
        if self._deployed.power(name) is Power.STOPPED or (not before and self._is_planned("Start", name)):
            reasons = machines.reasons_to_restart(before.machine, machine) if before else []
            return MachineChange(name, "start", "; ".join(reasons))
        return None

    def _template_change(self) -> tuple[str | None, bool]:
        """Return what happens to the template, and whether that takes a bake."""
        if not (self._creates_all or any(each.resource.kind == "Bake" for each in self._changes)):
            return None, False
        deployment, before = self._deployment, self._applied.recipe
        recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
        if not recipe:
            return "bake an image from downloads that are not pinned yet, unless the host has it cached", True
        is_cached = bool(deployment.host.images.find(recipe))
        if before and before.digest == recipe.digest:
            return (None, False) if is_cached else ("bake an image: the cached one is gone", True)
        action = "make the template from a cached image" if is_cached else "bake an image"
        return f"{action}: {'; '.join(_recipe_changes(before, recipe))}" if before else action, not is_cached

    def _setting_changes(self, summary: Summary) -> Iterator[Detail]:
        stack, actions = self._deployment.stack, self._machine_changes
        if not self._is_new and self._is_planned("Namespace"):
            # Pulumi's state does not tell us what `host.uplink` was, so say what it will be.
            uplink = "an uplink to this computer's network" if self._deployment.host.is_online() else "no uplink"
            yield Detail(None, f"the stack's network is set up again, with {uplink}")
        yield from self._port_changes()
        for name, machine in self._declared.items():
            if not (before := self._applied.machines.get(name)):
                continue
            edits: list[Detail] = []
            if before.settings:
                edits += machines.setting_changes(name, before.settings, Settings.for_guest(stack, name))
            edits += self._secret_changes(name)
            yield from edits
            if name in actions or edits or self._has_stated_change(name, summary):
                continue
            if before.firewall != self._deployment.firewall(machine) and self._is_planned("Start", name):
                yield Detail(name, "its firewall is written again, with no change in reach")
            if self._is_planned("Configure", name) or self._is_planned("ConfigureGateway", name):
                is_running = self._deployed.power(name) is Power.RUNNING
                faults = supplies.faults(self._deployment, before.machine) if is_running else []
                reasons = f", as {' and '.join(fault.cause for fault in faults)}" if faults else ""
                yield Detail(name, f"its configuration is delivered again{reasons}")

    def _secret_changes(self, machine: str) -> Iterator[Detail]:
        old = self._applied.secret_versions.get(machine, {})
        new = secret_store.versions(self._deployment.files, secret_uses.needed_by(self._deployment.stack, machine))
        changed = [name for name in new if name in old and old[name] != new[name]]
        yield from (Detail(machine, f"it gets the new value of the secret {name}") for name in changed)

    def _port_changes(self) -> Iterator[Detail]:
        for name, guest in self._deployment.stack.guests.items():
            before = self._applied.machines.get(name)
            yield from (edits := list(machines.port_changes(name, before.ports if before else (), guest.ports)))
            if not edits and name not in self._machine_changes and self._is_planned("Ports", name):
                yield Detail(name, "its ports are forwarded again")

    def _notes(self) -> Iterator[str]:
        deployed = self._deployed
        has_changed_names = any(change.category == "name" for change in self._access)
        if has_changed_names and self._applied.relays and not deployed.gateway_report:
            yield "The gateway is off or does not answer, so names are compared with those of the last `up`."
        if self._applied.machines and self._applied.recipe and self._template_change()[0]:
            yield "Existing guests keep their disks until `agentvm rebuild`."
        yield from self._setup_notes()

    def _setup_notes(self) -> Iterator[str]:
        """Say what each set-up opens to existing guests. It never shows as a gain for them, since it needs no `up`."""
        guests: dict[str, list[str]] = {}
        for name in self._applied.machines:
            for repository, entries in grantable.setup_additions(self._deployment.stack, name).items():
                guests.setdefault(f"{', '.join(entries)}, {during_setup_of(repository)}", []).append(name)
        yield from (f"With or without `up`, {', '.join(who)} can reach {what}." for what, who in guests.items())

    def _has_stated_change(self, name: str, summary: Summary) -> bool:
        """Return whether a change of access or a repair explains why a machine's firewall and files are updated."""
        if any(each.machine == name for each in summary.drift):
            return True
        if name == GATEWAY:  # The gateway holds every guest's lists.
            return bool(self._access) or self._changes_guests
        return any(change.guest in (name, None) for change in self._access)

    @property
    def _changes_guests(self) -> bool:
        return any(change.action in ("create", "replace", "delete") for change in self._machine_changes.values())

    def _is_explained(self, change: PlannedChange, summary: Summary) -> bool:
        """Return whether the rest of the summary already says what this change of Pulumi's is for."""
        resource, kind = change.resource, change.resource.kind
        if resource.is_provider or kind == "Stack":
            return self._is_new and change.operation == "create"
        if not _is_own_type(resource):
            return False
        if resource.is_part_of_template:
            # The builder's firewall follows the workstations and the local ranges.
            return bool(summary.template) or (kind in ("Bake", "GuestTemplate") and bool(self._access))
        if not (name := self._machine_of(resource)):
            is_foundation = len(resource.types) == 1 and resource.is_shared
            is_stated = kind == "Namespace" or (kind == "Claim" and self._changes_guests)
            return is_foundation and (self._is_new or is_stated)
        if name in self._machine_changes or kind == "Ports":
            return True
        is_stated = self._has_stated_change(name, summary) or any(each.machine == name for each in summary.settings)
        is_in_place = change.operation == "update" or _FIREWALL in resource.types
        return is_stated and is_in_place and (_FIREWALL in resource.types or kind not in ("Incarnation", "VmLegacy"))

    def _is_planned(self, kind: str, machine: str | None = None) -> bool:
        resources = (change.resource for change in self._changes)
        return any(self._machine_of(each) == machine for each in steps_of_kind(resources, kind))

    def _machine_of(self, resource: Resource) -> str | None:
        """Return the name of the guest or gateway that agentvm made this resource for, if it did."""
        name = resource.machine_name
        is_part = resource.is_part_of_gateway if name == GATEWAY else resource.is_part_of_guest(name)
        return name if is_part and name in self._names and _is_own_type(resource) else None


def _distinct_changes(changes: Sequence[PlannedChange]) -> list[PlannedChange]:
    """Return the steps that change something, with the three that Pulumi lists for a replacement as one."""
    steps = dict.fromkeys(
        ("replace" if change.operation in _HALVES_OF_A_REPLACEMENT else change.operation, change.resource.urn)
        for change in changes
        if change.operation not in _NOT_CHANGES
    )
    return [PlannedChange(operation, Resource({"urn": urn})) for operation, urn in steps]


def _recipe_changes(old: Recipe, new: Recipe) -> list[str]:
    found = machines.differences(old.agent_versions, new.agent_versions)
    # A new version explains a new download, and a first release's recipe has its one agent under other keys.
    explained = {"scripts", "claude", "claude_version", *(["agents"] if found or not old.agents else [])}
    found += machines.differences(*(each.model_dump(mode="json", exclude=explained) for each in (old, new)))
    return found if old.scripts == new.scripts else [*found, "a change to agentvm's own scripts"]


def _is_own_type(resource: Resource) -> bool:
    own = resource.types[-1]
    return own.startswith(_OWN_TYPE_PREFIXES) or (own.startswith("proxmoxve:") and resource.kind in _OWN_PLUGIN_KINDS)


def _listed(change: PlannedChange) -> ResourceChange:
    return ResourceChange(change.operation, change.resource.types[-1], change.resource.name)

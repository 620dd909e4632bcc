"""Reports each machine's current state, and how it differs from the stack file."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agentvm import policy, progress
from agentvm.engine import binding
from agentvm.errors import AgentvmError
from agentvm.guest import bake, boot, evidence, supplies
from agentvm.guest.applied import AppliedMachine, from_state
from agentvm.guest.configure import Settings
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import GatewayReport
from agentvm.hosts import Power, Readback
from agentvm.hosts.vm import DisplacedError, Displacement
from agentvm.policy.access import during_setup_of
from agentvm.project import StackFiles
from agentvm.spec import Machine, grantable, lasting_machines

_MOST_ASKED = 8  # The number of machines that are asked at a time.


class MachineStatus(BaseModel):
    name: str
    id: int | None
    state: Power | Displacement
    address: IPv4Address
    cores: int
    memory: str
    disk: str
    egress: str | None
    firewall: Literal["ok", "differs", "unknown"] | None
    drift: list[str]
    pending: list[str]  # Stack file edits that `up` has yet to apply. The other fields show the live values.
    lacks: list[str]  # Secrets, packages or `setup` that the running machine should have, each with a remedy.
    exceptions: list[str]
    api_keys: list[str] = []  # The providers whose key the gateway adds for it.
    api_requests: int | None = None  # With those keys, in the last 24 hours. None if it has no key, or is unknown.
    budget: int | None = None
    extensions: bool | None = None  # Whether any hook, plugin or MCP server may run. None until it is configured.
    mcp: list[str] = []  # The names of the declared MCP servers that it has.
    clean: bool | None = None  # This and the next two are None for the gateway.
    reserved: bool | None = None
    jobs_isolated: bool | None = None  # Whether its jobs are kept from each other and from `dev`.
    outdated: bool | None  # Whether its disk image was built from older template settings. None if unknown.


class Status(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    stack: str
    host: str
    gateway: MachineStatus | None
    guests: list[MachineStatus]
    removed: list[str]  # Machines that are no longer in the stack file. The next `up` deletes them.
    no_evidence: AgentvmError | None = Field(None, exclude=True)  # Why the firewall could not be confirmed.


class _OnHost(NamedTuple):
    machine: Machine
    last: AppliedMachine | None  # What the last `up` gave it, if it exists.
    state: Power | Displacement
    drift: list[str]  # How its firewall differs from the declared one.
    readback: Readback


def status_of(deployment: Deployment, guests: Sequence[Machine], meanwhile: Callable[[list[Machine]], None]) -> Status:
    """Read the host, and then ask the machines all at once. `meanwhile` gets the guests that run as declared."""
    applied, gateway = _read_applied(deployment.files), deployment.gateway
    machines = [*filter(None, [gateway]), *guests]
    on_host = {each: _read_from_host(deployment, each, applied.get(each.name)) for each in machines}
    running = [each for each in machines if on_host[each].state is Power.RUNNING]
    with ThreadPoolExecutor(_MOST_ASKED) as pool:
        # After an edit of a machine's address, the stack's address is not the one at which it runs.
        in_place = [each for each in running if on_host[each].machine.address == each.address]
        asked = pool.submit(deployment.gateway_client().report) if gateway in in_place else None
        lacks = {each: pool.submit(supplies.faults, deployment, on_host[each].machine) for each in running}
        meanwhile([each for each in in_place if each != gateway])
    report = asked.result() if asked else None
    found = {
        each: _machine_status(deployment, each, on_host[each], report, lacks[each].result() if each in lacks else [])
        for each in machines
    }
    declared = {machine.name for machine in lasting_machines(deployment.stack)}
    status = Status(
        stack=deployment.files.name,
        host=deployment.host.describe(),
        gateway=found[gateway] if gateway else None,
        guests=[found[guest] for guest in guests],
        removed=sorted(applied.keys() - declared),
    )
    _check_enforcement(deployment, status)
    return status


def exceptions(deployment: Deployment, guest: str, report: GatewayReport | None) -> list[str]:
    """List the ways in which the stack file, or access that is granted for a time, weakens a guest's isolation."""
    added = grantable.setup_additions(deployment.stack, guest)
    setups = [f"{', '.join(entries)}, {during_setup_of(repository)}" for repository, entries in added.items()]
    return policy.exceptions(deployment.stack, guest) + setups + (report.exceptions(guest) if report else [])


def is_outdated(deployment: Deployment, machine: Machine) -> bool | None:
    """Return whether the VM's image was built from older or unrecorded template settings, or None if unknown."""
    recipe = bake.pinned_recipe(deployment.files.project, deployment.stack.template, deployment.host)
    vm = deployment.vm(machine)
    return vm.image() != recipe.digest if recipe and vm.power() is not Power.ABSENT else None


def _read_from_host(deployment: Deployment, declared: Machine, last: AppliedMachine | None) -> _OnHost:
    # If the VMID or address was edited in the stack file, the existing VM still has the values from the last `up`.
    machine = last.machine if last and last.machine.identity != declared.identity else declared
    vm = deployment.vm(machine)
    try:
        if (state := vm.power()) is Power.ABSENT:
            return _OnHost(machine, None, state, [], Readback(""))
    except DisplacedError as error:
        return _OnHost(machine, None, error.state, [error.cause], Readback(""))
    readback = vm.read_firewall()
    return _OnHost(machine, last, state, boot.firewall_faults(readback, deployment.firewall(machine)), readback)


def _check_enforcement(deployment: Deployment, status: Status) -> None:
    """Test that the host enforces its firewall. If that fails, running machines' firewalls no longer show as "ok"."""
    machines = [*filter(None, [status.gateway]), *status.guests]
    if not (running := [each for each in machines if each.state is Power.RUNNING and each.firewall == "ok"]):
        return
    try:
        evidence.require(deployment.files, deployment.host)
    except AgentvmError as error:
        status.no_evidence = error
        for machine in running:
            if isinstance(error, evidence.NoEvidenceError):
                machine.firewall, machine.drift = "differs", [error.cause, *machine.drift]
            else:
                machine.firewall = "unknown"


def _machine_status(
    deployment: Deployment, declared: Machine, on_host: _OnHost, report: GatewayReport | None, lacks: list[AgentvmError]
) -> MachineStatus:
    machine, last, state, drift, readback = on_host
    name, guest = declared.name, deployment.stack.guests.get(declared.name)
    exists = state in (Power.RUNNING, Power.STOPPED)
    if report and not guest:
        drift += report.faults(deployment.relays)
    pending = list(readback.sizes) or _describe_differences(readback.size, declared.model_dump())
    if last:
        pending += _pending_edits(last, declared, Settings.for_guest(deployment.stack, name) if guest else None)
    has_sudo = bool(guest and guest.sudo) or bool(last and last.settings and last.settings.sudo)
    return MachineStatus(
        **machine.model_dump(include={"name", "id", "address", "cores", "memory", "disk"}) | dict(readback.size),
        state=state,
        egress=_egress_in_force(name, guest.egress, last, report) if guest else None,
        firewall=("differs" if drift else "ok") if exists else None,
        drift=[*drift, *readback.sizes],
        pending=pending,
        lacks=[f"{fault.cause}; {fault.fix}" for fault in lacks],
        exceptions=_exceptions_in_force(deployment, name, last, report) if guest else [],
        api_keys=list(last.settings.api_key) if last and last.settings else [],
        api_requests=report.api_requests.get(name, 0) if report and guest and guest.api_key else None,
        budget=guest.budget if guest else None,
        extensions=last.settings.extensions if last and last.settings else None,
        mcp=sorted(last.settings.mcp) if last and last.settings else [],
        clean=guest.clean if guest else None,
        reserved=guest.reserved if guest else None,
        jobs_isolated=(guest.clean or not has_sudo) if guest else None,
        outdated=is_outdated(deployment, machine) if exists else None,
    )


def _egress_in_force(guest: str, declared: str, last: AppliedMachine | None, report: GatewayReport | None) -> str:
    given = last.settings.egress if last and last.settings else declared
    if not (last and report and report.lists):
        return given
    # `agentvm allow` updates all allow lists on the gateway without `up`, so trust the gateway over Pulumi's state.
    if report.allows_every_name(guest):
        return "internet"
    return declared if given == "internet" else given


def _exceptions_in_force(
    deployment: Deployment, guest: str, last: AppliedMachine | None, report: GatewayReport | None
) -> list[str]:
    """List what weakens the guest's isolation, including settings removed from the stack file since the last `up`."""
    found, stack = exceptions(deployment, guest, report), deployment.stack
    if last and last.settings:
        old = stack.guests[guest].model_copy(update={"mounts": last.machine.mounts or (), "sudo": last.settings.sudo})
        found += policy.exceptions(stack.model_copy(update={"guests": {guest: old}}), guest)
    return list(dict.fromkeys(found))


def _read_applied(stack: StackFiles) -> dict[str, AppliedMachine]:
    """Return what the last `up` applied, by machine name, or {} if this computer lacks Pulumi's state."""
    try:
        bound = stack.used and binding.existing(stack)
        state = bound and bound.location(stack).read()
        return from_state(state.resources if state else ()).machines
    except (AgentvmError, ValidationError) as error:
        cause = error.cause if isinstance(error, AgentvmError) else "Pulumi's state is from a newer agentvm"
        progress.say(f"warning: edits that wait for `up` may not be shown: {cause}")
        return {}


def _pending_edits(applied: AppliedMachine, machine: Machine, settings: Settings | None) -> list[str]:
    """Describe the stack file's edits that `up` has yet to apply, apart from cores, memory and disk size."""
    keys = {"id", "address", "slots", "mounts", "warm"}
    found = _describe_differences(*(each.model_dump(mode="json", include=keys) for each in (applied.machine, machine)))
    if applied.settings and settings:
        found += _describe_differences(applied.settings.model_dump(mode="json"), settings.model_dump(mode="json"))
    if applied.machine.identity != machine.identity:
        found.append("`up` replaces it, and its disk is lost")
    return found


def _describe_differences(actual: Mapping[str, Any], declared: Mapping[str, Any]) -> list[str]:
    return [_describe_difference(key, value, declared[key]) for key, value in actual.items() if value != declared[key]]


def _describe_difference(key: str, actual: object, declared: object) -> str:
    if isinstance(actual, list | dict) or isinstance(declared, list | dict) or key == "setup":
        return f"`{key}` has changed in the stack"
    return f"{key} is {_format_value(actual)}, and {_format_value(declared)} in the stack"


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else str(value)

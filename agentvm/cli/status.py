from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentvm import progress
from agentvm.cli.options import AllStacksOption, GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError, InputError
from agentvm.text import byte_count

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment
    from agentvm.guest.status import MachineStatus, Status
    from agentvm.work.usage import Usage
    from agentvm.work.views import Views

_PENDING = "waits for `up`"
_EXTENSIONS_NOTE = "hooks, plugins and MCP servers run, and the guard neither checks nor logs what they do"
_SUDO_NOTE = "with `sudo`, they are not isolated from each other or from `dev`; remove it, or add `clean: true`"
_MOST_RUNS_NAMED = 5
_PATIENCE = 120.0  # Seconds for one of several stacks, once its node has answered.
_COLUMNS = ("name", "state", "address", "cores", "memory", "disk", "egress", "firewall")


@dataclass(frozen=True)
class _Report:
    status: "Status"
    usages: "dict[str, Usage]"
    viewed: "dict[str, Views]"
    held: dict[str, list[str]]

    @property
    def machines(self) -> "list[MachineStatus]":
        return [*filter(None, [self.status.gateway]), *self.status.guests]


def command(
    guest: GuestsArgument = None,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show each guest's state, runs and disk use, whether its firewall is the declared one, and what waits for `up`."""
    from agentvm.guard import outdated
    from agentvm.guardrails.managed import install

    if outdated.is_outdated() or install.is_outdated():
        progress.say(f"warning: {outdated.NOTICE}")
    if all_stacks:
        _show_all_stacks(guest, as_json)
        return
    report = _gather(deployment := open_deployment(stack), guest)
    if as_json:
        print_json(_as_json(report))
    else:
        _print(report)
    _require_sound(deployment, report)


def _show_all_stacks(guest: str | None, as_json: bool) -> None:
    from agentvm.operations.all_stacks import Stacks, in_use
    from agentvm.project import Project

    stacks = Stacks.load(in_use(Project.find()))
    if guest:
        having = {name: each for name, each in stacks.deployments.items() if guest in each.stack.guests}
        if not (having or stacks.skipped):
            raise InputError(f"no stack has a guest {guest!r}", "see `agentvm status --all-stacks`")
        stacks.deployments = having
    stacks.skip_those_down(for_changes=False)
    reports = stacks.ask(lambda deployment: _gather(deployment, guest), _PATIENCE)
    for report in () if as_json else reports.values():
        _print(report)
        print(flush=True)
    stacks.ask(lambda deployment: _require_sound(deployment, reports[deployment.files.name]), _PATIENCE)
    if as_json:
        print_json({"stacks": list(map(_as_json, reports.values())), "failed": stacks.skipped_json()})
    stacks.require_all()


def _gather(deployment: "Deployment", guest: str | None) -> _Report:
    from agentvm.guest.status import status_of
    from agentvm.work import usage, views
    from agentvm.work.runs.record import Records

    usages: dict[str, Usage] = {}
    status = status_of(deployment, deployment.machines(guest), lambda up: usages.update(usage.ask(deployment, up)))
    viewed = {each.name: views.status_of(deployment, each.name) for each in status.guests}
    unfinished = Records(deployment.files).open() if deployment.files.used else []
    held = {name: [run.id for run in unfinished if run.is_held and run.guest == name] for name in viewed}
    return _Report(status, usages, viewed, held)


def _as_json(found: _Report) -> dict[str, object]:
    from agentvm.work import usage

    status, usages, viewed, held = found.status, found.usages, found.viewed, found.held
    report = status.model_dump(mode="json")
    for each in report["guests"]:
        each |= usages.get(each["name"], usage.Usage()).model_dump()
        each |= viewed[each["name"]].model_dump(mode="json")
        each["held_runs"] = held[each["name"]]
    return report


def _print(report: _Report) -> None:
    status, machines, usages, viewed, held = report.status, report.machines, report.usages, report.viewed, report.held
    running = {each.name for each in status.guests if each.state == "running"}
    rows = [[getattr(machine, column) or "" for column in _COLUMNS] for machine in machines]
    print_table(_COLUMNS, rows, f"Stack {status.stack}, on {status.host}")
    notes = [(name, *note) for name, found in usages.items() for note in _usage_notes(found)]
    notes += [(name, "runs", _runs_note(runs, "waiting on this computer")) for name, runs in held.items() if runs]
    notes += [(m.name, "API key", note) for m in machines if (note := _keys_note(m))]
    notes += [(name, *note) for name, found in viewed.items() for note in found.notes(is_running=name in running)]
    notes += [(m.name, "exception", note) for m in machines for note in m.exceptions]
    notes += [(m.name, "jobs", _SUDO_NOTE) for m in machines if m.jobs_isolated is False]
    notes += [(m.name, "clean", "it is rolled back to `base` before every job") for m in machines if m.clean]
    notes += [(m.name, "reserved", "it gets only the jobs that name it") for m in machines if m.reserved]
    notes += [(m.name, "extensions", _EXTENSIONS_NOTE) for m in machines if m.extensions]
    notes += [(m.name, "mcp", ", ".join(m.mcp)) for m in machines if m.mcp]
    notes += [(m.name, "outdated", _outdated_note(m.name, m is status.gateway)) for m in machines if m.outdated]
    notes += [(m.name, "lacks", note) for m in machines for note in m.lacks]
    notes += [(m.name, _PENDING, note) for m in machines for note in m.pending]
    notes += [(name, _PENDING, "it has left the stack, so `up` deletes it") for name in status.removed]
    notes += [(m.name, "differs", note) for m in machines for note in m.drift[:20] if note not in m.pending]
    print_table(("", "", ""), notes)


def _require_sound(deployment: "Deployment", report: _Report) -> None:
    status, machines = report.status, report.machines
    for moved in [machine for machine in machines if machine.state in ("migrated", "untagged")]:
        declared = deployment.require_gateway() if moved is status.gateway else deployment.machine(moved.name)
        deployment.vm(declared).power()  # Called only to raise the error that tells the user how to fix this VM.
    if status.no_evidence:
        raise status.no_evidence
    if any(machine.drift for machine in machines):
        what = "firewall" if any(machine.firewall == "differs" for machine in machines) else "size"
        raise FailedError(f"a {what} is not the one that the stack declares", "run `agentvm up`")


def _usage_notes(usage: "Usage") -> list[tuple[str, str]]:
    notes = []
    if usage.disk_used_bytes is not None and usage.disk_free_bytes is not None:
        notes.append(("disk", f"{byte_count(usage.disk_used_bytes)} used, {byte_count(usage.disk_free_bytes)} free"))
    if usage.runs is None:
        notes.append(("runs", "not known, as the guest did not say in time"))
    elif usage.runs:
        notes.append(("runs", _runs_note(usage.runs, "running or queued")))
    return notes


def _runs_note(runs: list[str], state: str) -> str:
    return f"{len(runs)} {state}: {', '.join(runs[:_MOST_RUNS_NAMED])}" + (", ..." if runs[_MOST_RUNS_NAMED:] else "")


def _keys_note(machine: "MachineStatus") -> str:
    providers, used, budget = ", ".join(machine.api_keys), machine.api_requests, machine.budget
    if used is None:
        return providers
    requests = f"{used} of {budget} requests used" if budget else f"{used} requests"
    return f"{providers}: {requests} in the last 24 hours".removeprefix(": ")


def _outdated_note(name: str, is_gateway: bool) -> str:
    if is_gateway:
        return "from an older template; `agentvm update` rebuilds it once no run is active"
    return f"from an older template; it keeps its disk until `agentvm rebuild {name}`"

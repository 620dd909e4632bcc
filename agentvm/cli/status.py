from typing import TYPE_CHECKING

from agentvm import progress
from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError
from agentvm.text import byte_count

if TYPE_CHECKING:
    from agentvm.guest.status import MachineStatus
    from agentvm.work.usage import Usage

_PENDING = "waits for `up`"
_EXTENSIONS_NOTE = "hooks, plugins and MCP servers run, and the guard neither checks nor logs what they do"
_SUDO_NOTE = "with `sudo`, they are not isolated from each other or from `dev`; remove it, or add `clean: true`"
_MOST_RUNS_NAMED = 5
_COLUMNS = ("name", "state", "address", "cores", "memory", "disk", "egress", "firewall")


def command(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show each guest's state, runs and disk use, whether its firewall is the declared one, and what waits for `up`."""
    from agentvm.guard import outdated
    from agentvm.guardrails.managed import install
    from agentvm.guest.status import status_of
    from agentvm.work import usage, views
    from agentvm.work.runs.record import Records

    if outdated.is_outdated() or install.is_outdated():
        progress.say(f"warning: {outdated.NOTICE}")
    deployment = open_deployment(stack)
    status = status_of(deployment, deployment.machines(guest))
    machines = [*filter(None, [status.gateway]), *status.guests]
    running = {each.name: each.address for each in status.guests if each.state == "running"}
    # After an edit of a guest's address, the stack's address is not the one at which it runs.
    usages = usage.ask(deployment, [each for each in deployment.machines() if running.get(each.name) == each.address])
    viewed = {each.name: views.status_of(deployment, each.name) for each in status.guests}
    held = {name: Records(deployment.files).held(name) if deployment.files.used else [] for name in viewed}
    if as_json:
        report = status.model_dump(mode="json")
        for each in report["guests"]:
            each |= usages.get(each["name"], usage.Usage()).model_dump()
            each |= viewed[each["name"]].model_dump(mode="json")
            each["held_runs"] = held[each["name"]]
        print_json(report)
    else:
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

from agentvm import progress
from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError

_PENDING = "waits for `up`"
_COLUMNS = ("name", "state", "address", "cores", "memory", "disk", "egress", "firewall")


def command(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show each guest as it is, whether its firewall is the declared one, and what waits for `up`."""
    from agentvm.guard import outdated
    from agentvm.guest.status import status_of

    if outdated.is_outdated():
        progress.say(f"warning: {outdated.NOTICE}")
    deployment = open_deployment(stack)
    status = status_of(deployment, deployment.machines(guest))
    machines = [*filter(None, [status.gateway]), *status.guests]
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        rows = [[getattr(machine, column) or "" for column in _COLUMNS] for machine in machines]
        print_table(_COLUMNS, rows, f"Stack {status.stack}, on {status.host}")
        notes = [(m.name, "exception", note) for m in machines for note in m.exceptions]
        notes += [(m.name, "outdated", _outdated_note(m.name, m is status.gateway)) for m in machines if m.outdated]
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


def _outdated_note(name: str, is_gateway: bool) -> str:
    if is_gateway:
        return "from an older template; `agentvm update` rebuilds it once no run is active"
    return f"from an older template; it keeps its disk until `agentvm rebuild {name}`"

from agentvm.cli.options import GuestsArgument, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_table


def command(guest: GuestsArgument = None, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """List snapshots, oldest first."""
    from agentvm.hosts import Power
    from agentvm.operations.snapshots import list_snapshots

    deployment = open_deployment(stack)
    machines = [each for each in deployment.machines(guest) if guest or deployment.vm(each).power() is not Power.ABSENT]
    snapshots = [snapshot for machine in machines for snapshot in list_snapshots(deployment, machine)]
    if as_json:
        print_json({"snapshots": [snapshot.model_dump(mode="json") for snapshot in snapshots]})
    elif snapshots:
        print_table(
            ("GUEST", "SNAPSHOT", "KIND", "TAKEN"), [(s.guest, s.name, s.kind, s.local_time) for s in snapshots]
        )
    else:
        print("There are no snapshots.")

from agentvm.cli.options import GuestsArgument, StackOption, open_deployment


def command(guest: GuestsArgument = None, stack: StackOption = None) -> None:
    """Confirm the firewall, start the gateway and then the guests, and name the runs that can be resumed."""
    from agentvm.operations import power, tend

    deployment = open_deployment(stack)
    power.start(deployment, deployment.machines(guest))
    for run, reason in tend.feed_all(deployment).items():
        print(f"Run {run} waits: {reason}")

from agentvm.cli.options import GuestsArgument, StackOption, open_deployment


def command(guest: GuestsArgument = None, stack: StackOption = None) -> None:
    """Confirm the firewall, start the gateway and then the guests, and name the runs that can be resumed."""
    from agentvm.operations import power

    deployment = open_deployment(stack)
    power.start(deployment, deployment.machines(guest))

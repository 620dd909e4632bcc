from agentvm.cli.options import StackOption, open_deployment


def command(stack: StackOption = None) -> None:
    """Install the Pulumi CLI and the system packages, and do no more."""
    from agentvm.operations import setup

    setup.prepare(open_deployment(stack).host)

"""The entry point of the `agentvm` command."""

import sys


def main() -> None:
    # The guard hook runs before each of an agent's tool calls, so it skips the slow import of the CLI.
    if sys.argv[1:2] == ["guard"] and not {"-h", "--help"} & set(sys.argv):
        from agentvm.guard import hook

        sys.exit(hook.main(sys.argv[2:]))

    if sys.argv[1:2] == ["complete"]:  # The shells' completion scripts call this with a half-typed command line.
        from agentvm.cli.completion.candidates import candidates

        sys.stdout.writelines(f"{word}\n" for word in candidates(sys.argv[2:]))
        return

    if sys.argv[1:2] == ["exec"] and "--" in sys.argv[:-1]:
        _exec_by_shortcut(sys.argv[1:])

    from agentvm import cli

    cli.main()


def _exec_by_shortcut(arguments: list[str]) -> None:
    """If this `exec` has a shortcut, run its command and exit."""
    from agentvm.guest.ssh.shortcut import Shortcut

    if not (destination := Shortcut(arguments).find()):
        return
    if (status := destination.attach(arguments[arguments.index("--") + 1 :])) is not None:
        sys.exit(status)

    from agentvm.cli.output import errors_as_text
    from agentvm.guest.deployment import Deployment
    from agentvm.guest.ssh.connection import DEV

    with errors_as_text():
        deployment = Deployment.open(destination.stack)
        deployment.ssh(deployment.machine(destination.client.alias), DEV).raise_connection_lost()

"""The `agentvm` program. The guard runs before each of an agent's tool calls, so it does not wait for the CLI."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["guard"] and "--help" not in sys.argv:
        from agentvm.guard import hook

        sys.exit(hook.main(sys.argv[2:]))

    from agentvm import cli

    cli.main()

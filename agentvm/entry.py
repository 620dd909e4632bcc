"""The `agentvm` program. The guard runs before each of an agent's tool calls, so it does not wait for the CLI."""

import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["guard"] and "--help" not in sys.argv:
        from agentvm.guard import hook

        sys.exit(hook.main(sys.argv[2:]))

    # Most of a short command is imports, which leave no garbage. Python would look for some all along, and at exit.
    gc.set_threshold(100_000)
    from agentvm import cli

    try:
        cli.main()
    finally:
        gc.freeze()

"""The entry point of the `agentvm` command."""

import gc
import sys


def main() -> None:
    # The guard hook runs before each of an agent's tool calls, so it skips the slow import of the CLI.
    if sys.argv[1:2] == ["guard"] and "--help" not in sys.argv:
        from agentvm.guard import hook

        sys.exit(hook.main(sys.argv[2:]))

    # Short commands spend most of their time on imports, which leave no garbage, so run the garbage collector less.
    gc.set_threshold(100_000)
    from agentvm import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # This skips the garbage collection that Python would run at exit.

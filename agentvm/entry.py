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

    from agentvm import cli

    cli.main()

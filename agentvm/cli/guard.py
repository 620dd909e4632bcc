from typing import Annotated

import typer


def command(
    allow_sudo: Annotated[bool, typer.Option("--allow-sudo", help="Check what sudo runs, and allow sudo.")] = False,
    timeout: Annotated[int | None, typer.Option(metavar="SECONDS", help="Deny after so long. Default: 10.")] = None,
) -> None:
    """Claude Code's PreToolUse hook: exit 2 denies the call that is on standard input."""
    from agentvm.guard import hook

    sudo_flag = ["--allow-sudo"] if allow_sudo else []
    raise typer.Exit(hook.main(["--timeout", str(timeout or hook.TIMEOUT), *sudo_flag]))

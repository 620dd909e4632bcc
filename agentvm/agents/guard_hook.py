"""The command by which every agent in a guest asks the guard about a tool call. See agentvm/guard/hook.py."""

from agentvm.guard import policy

PROGRAM = f"/usr/bin/python3 -IS {policy.GUEST_PROGRAM}"
TIMEOUT = 60  # An emulated guest is up to thirty times slower than its host.


def command(*, sudo: bool) -> str:
    return f"{PROGRAM} --timeout {TIMEOUT}" + " --allow-sudo" * sudo

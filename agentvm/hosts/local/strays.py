"""Machines that Pulumi's state does not know. To go on would take their network away, or leave them running."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from agentvm.hosts.local import qemu
from agentvm.hosts.local.vm import NEVER_RUN
from agentvm.project import StackFiles, recovery
from agentvm.spec.machine import BUILDER, GATEWAY


def machines_that_have_run(stack: StackFiles) -> list[str]:
    directories = [
        disk.parent for disk in sorted(stack.private("vms").glob(f"*/{qemu.DISK}")) if not disk.parent.suffix
    ]
    return [each.name for each in directories if each.name != BUILDER and not (each / NEVER_RUN).exists()]


def refuse(stack: StackFiles, state: Sequence[Mapping[str, Any]]) -> None:
    known = {each["inputs"]["machine"]["name"] for each in state if each["type"].endswith(":LocalVm")}
    if any(each["type"].endswith(":Claim") for each in state):
        known.add(GATEWAY)  # One that is damaged leaves the state at a refresh, to be made anew.
    if strays := [name for name in machines_that_have_run(stack) if name not in known]:
        removal = shlex.join(["rm", "-r", *(str(stack.private("vms", name)) for name in strays)])
        cause = f"nothing was changed, as this stack's state does not know {', '.join(strays)}"
        raise recovery.unknown_machines(stack, cause, f"run `agentvm stop` and `{removal}`")

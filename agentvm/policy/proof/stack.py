"""The proof for a whole stack: every machine's .fw text, and the gateway's files."""

from agentvm.errors import FailedError
from agentvm.policy.proof.claims import claim_of
from agentvm.policy.proof.gateway import relay_breaches
from agentvm.policy.proof.promises import Breach, prove
from agentvm.policy.rendering import Rendering, machines
from agentvm.spec import Machine, Stack


def firewall_breaches(stack: Stack, machine: Machine, text: str) -> list[Breach]:
    return [
        Breach(machine.name, v.promise, f"{v.summary}, by line {v.line.number}, `{v.line.text}`", str(v.packet))
        for v in prove(text, {"net0": claim_of(stack, machine)})
    ]


def breaches(stack: Stack, rendering: Rendering) -> list[Breach]:
    """None is a proof."""
    found = [
        breach
        for name, machine in machines(stack).items()
        for breach in firewall_breaches(stack, machine, rendering.firewalls[name])
    ]
    return found + (relay_breaches(stack, rendering.gateway_files) if stack.network.isolated else [])


def require_proof(stack: Stack, rendering: Rendering) -> None:
    if found := breaches(stack, rendering):
        raise FailedError(
            f"the firewall is not safe to apply: {found[0]}" + (f" (and {len(found) - 1} more)" if found[1:] else ""),
            "undo any edit to agentvm's plan or templates; if there is none, report this as a bug",
        )

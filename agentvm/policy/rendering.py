"""Rendering all of a stack's firewall files, as the exact text that is applied."""

from collections.abc import Mapping
from dataclasses import dataclass

from agentvm.policy import fw, plan, relays
from agentvm.policy.model import Ruleset
from agentvm.policy.ranges import Ranges
from agentvm.spec import Machine, Stack, builder_machine, lasting_machines
from agentvm.spec.machine import BUILDER, GATEWAY


@dataclass(frozen=True)
class Rendering:
    firewalls: Mapping[str, str]  # Each machine's .fw text, by machine name.
    gateway_files: Mapping[str, str]  # Empty if the stack has no gateway.


def machines(stack: Stack) -> dict[str, Machine]:
    """Return every machine that has a firewall, by name."""
    return {machine.name: machine for machine in (*lasting_machines(stack), builder_machine(stack))}


def rules_of(stack: Stack, name: str, forges: Ranges) -> Ruleset:
    if name == BUILDER:
        return plan.builder_rules(stack)
    return plan.gateway_rules(stack, forges) if name == GATEWAY else plan.guest_rules(stack, name, forges)


def render(stack: Stack, forges: Ranges) -> Rendering:
    return Rendering(
        {name: fw.render(rules_of(stack, name, forges)) for name in machines(stack)},
        relays.gateway_files(relays.plan_relays(stack, forges)) if stack.network.isolated else {},
    )

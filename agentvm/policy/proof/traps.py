"""Lines that Proxmox loads without a word, and that may not do what they say."""

from collections.abc import Iterator

from agentvm.policy.evaluator import Firewall, Flaw
from agentvm.policy.evaluator.config import ParsedRule, Scope
from agentvm.policy.evaluator.rules import SET_REFERENCE


def traps(firewall: Firewall) -> Iterator[tuple[str, Flaw]]:
    """Each with its kind."""
    cluster, guest = firewall.cluster, firewall.guest
    for rule in guest.rules:
        yield from _traps(rule, Scope(cluster, guest))
    for name in dict.fromkeys(rule.action for rule in guest.rules if rule.kind == "group"):
        for rule in cluster.groups.get(name, ()):
            yield from _traps(rule, Scope(cluster, None))


def _traps(rule: ParsedRule, scope: Scope) -> Iterator[tuple[str, Flaw]]:
    for side in ("source", "dest"):
        if not (reference := SET_REFERENCE.fullmatch(rule.parameters.get(side, ""))):
            continue
        prefix, name = reference.groups()
        owners = [file for file in scope.files(prefix) if name in file.ipsets]
        if len(owners) > 1:
            cause = f"+{name} is the guest's own set, which hides the datacenter's"
            yield "hidden-set", Flaw("misread-line", rule.line, cause, f"write +guest/{name} or +dc/{name}")
        if not owners or name == "management":
            continue
        if not any(entry.valid and not entry.nomatch for entry in owners[0].ipsets[name].entries):
            # An idle ACCEPT lets less through, and an idle DROP or REJECT more.
            kind = "idle-accept" if rule.action == "ACCEPT" else "empty-set"
            cause = f"the set {name} has no member, so the rule matches nothing"
            yield kind, Flaw("misread-line", rule.line, cause, "fill the set, or remove the rule")

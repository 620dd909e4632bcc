"""The firewall commands' output. Rules, names and comments from a node or a git revision are untrusted text."""

import itertools
from collections.abc import Sequence

from agentvm.policy.diff import SIGNS, AccessChange
from agentvm.policy.evaluator import Decision, Line, Packet
from agentvm.policy.explain import Hop, deciding_hop
from agentvm.text import printable


def decision_json(packet: Packet, decision: Decision) -> dict[str, object]:
    line = decision.line
    place = {"file": line and line.file, "line": line and line.number, "text": line and line.text}
    return {"verdict": decision.verdict, **place, "reason": decision.reason, "packet": packet.as_json()}


def print_decision(connection: str, decision: Decision) -> None:
    rule = [_quote_rule(decision.line)] if decision.line else []
    print_indented(f"{decision.verdict} {connection}", *rule, decision.reason)


def hops_json(hops: list[Hop]) -> dict[str, object]:
    def as_json(hop: Hop) -> dict[str, object]:
        return decision_json(hop.packet, hop.decision) | {"machine": hop.machine}

    return as_json(deciding_hop(hops)) | {"hops": list(map(as_json, hops))}


def print_changes(changes: Sequence[AccessChange], revision: str) -> None:
    for change in changes:
        print_indented(f"{SIGNS[change.kind]} {change.text}")
    if not changes:
        print_indented(f"No guest's reach has changed since {revision}.")


def print_markdown(changes: Sequence[AccessChange], stack: str, revision: str) -> None:
    """Print the changes as Markdown. `diff` code blocks colour the additions, and keep `*`, `_` and `@` literal."""
    print_indented(f"### Firewall of `{stack}` since `{revision.replace('`', '')}`")
    for guest, group in itertools.groupby(changes, lambda change: change.guest):
        print(f"\n**{guest or 'The whole stack'}**\n\n```diff")
        print_changes(list(group), revision)
        print("```")
    if not changes:
        print("\nNo guest's reach has changed.")


def _quote_rule(line: Line) -> str:
    return f"{line}: {line.text[:200]}".rstrip()


def print_indented(*lines: str) -> None:
    """Print the lines, indenting all but the first. Remove newlines, so untrusted text cannot fake a line of output."""
    print("\n    ".join(printable(" ".join(line.splitlines())) for line in lines))

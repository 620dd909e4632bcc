"""The audit of a firewall that someone wrote by hand."""

from collections.abc import Collection, Mapping

from agentvm.policy.evaluator import FILTERED_NIC, Firewall, Flaw, NicFirewall, Text, compile_firewall
from agentvm.policy.proof.findings import Finding, Report
from agentvm.policy.proof.holes import NOTES, Holes
from agentvm.policy.proof.intent import meant_by
from agentvm.policy.proof.networks import Network
from agentvm.policy.proof.passages import joined
from agentvm.policy.proof.traps import traps
from agentvm.policy.proof.words import witness

MOST_FLAWS = 200


def audit(
    cluster: Text, guest: Text, nics: Mapping[str, str] | None = None, *, local: Collection[Network] = ()
) -> Report:
    """One VM: cluster.fw, its own .fw (empty if it has none), and its NICs as its configuration has them.

    Without `nics` it has a net0 with `firewall=1`. `local` adds the site's public addresses to the private ones.
    """
    firewall = compile_firewall(cluster, guest, {"net0": FILTERED_NIC} if nics is None else nics)
    holes = {name: Holes(nic, local) for name, nic in firewall.nics.items()}
    flaws: list[tuple[str, Flaw]] = [*((flaw.kind, flaw) for flaw in firewall.flaws), *traps(firewall)]
    flaws.sort(key=lambda each: (each[0] != "halts-update", each[0] == "idle-accept"))

    found: list[Finding] = []
    for name in list(holes)[:1]:  # A flaw is the file's, so one NIC will do for its example.
        found += [_explained(*each, firewall, firewall.nics[name], holes[name]) for each in flaws[:MOST_FLAWS]]
    found += [finding for each in holes.values() for finding in each]

    distinct: dict[object, Finding] = {}
    for finding in found:
        distinct.setdefault((finding.kind, finding.nic, finding.line, finding.message), finding)
    ordered = sorted(distinct.values(), key=lambda f: (f.kind != "unfiltered", f.line.file, f.line.number))

    notes = {*NOTES, "idle-accept"}
    # No API call can stop tagged frames, so they fail only a file that needs an edit anyway.
    if all(finding.kind in (*notes, "tagged-frames") for finding in ordered):
        notes.add("tagged-frames")
    return Report(tuple(f for f in ordered if f.kind not in notes), tuple(f for f in ordered if f.kind in notes))


def _explained(kind: str, flaw: Flaw, firewall: Firewall, nic: NicFirewall, holes: Holes) -> Finding:
    """With a packet that shows the harm: one that gets through where the line should have stopped it."""
    direction, meant = meant_by(flaw.line, firewall)
    passing = joined(holes.passages[direction])
    through = meant & passing
    sendable = meant & holes.sendable if direction == "out" else meant
    if "ACCEPT" in flaw.line.raw.upper() and kind not in ("misread-line", "hidden-set"):
        choices = [sendable - passing, sendable, meant]
    else:
        choices = [through & holes.local, through, sendable, meant]
    packet = witness(next(filter(None, choices)), direction)
    assert packet, "a guess is never empty"
    return Finding.on(nic, kind, flaw.line, flaw.cause, flaw.fix, packet)

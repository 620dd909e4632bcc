"""Random comparisons of the set arithmetic with Python's sets, and of the proof with the evaluator."""

import json
import random

import pytest

from agentvm.policy.evaluator import compile_firewall, evaluate, read_packet
from agentvm.policy.proof import ExpectedTraffic, audit, prove
from agentvm.policy.proof.accepted import accepted_packets, accepted_traffic
from agentvm.policy.proof.descriptions import example_packet
from agentvm.policy.proof.intervals import IntervalSet
from agentvm.policy.proof.packet_sets import PacketSet
from tests.policy.evaluator.random_input import NIC, corrupt, random_files, random_packet


def test_interval_sets_behave_as_sets():
    rng = random.Random(0)

    def values(intervals):
        return {value for first, last in intervals for value in range(first, last + 1)}

    for _ in range(500):
        a, b = (
            IntervalSet.from_pairs((n, n + rng.randrange(4)) for n in rng.sample(range(25), rng.randrange(7)))
            for _ in "ab"
        )
        assert a & b == IntervalSet.from_values(*values(a) & values(b))
        assert a | b == IntervalSet.from_values(*values(a) | values(b))
        assert a - b == IntervalSet.from_values(*values(a) - values(b))


def test_packet_sets_behave_as_sets():
    rng = random.Random(0)
    for _ in range(15):
        a, b = (accepted_packets(compile_firewall(*random_files(rng), {"net0": NIC}).nics["net0"], "out") for _ in "ab")
        both, either, only, compact = a & b, a | b, a - b, a.compact()
        assert compact == a
        for packet in (random_packet(rng) for _ in range(60)):
            x, y = packet in a, packet in b
            assert (packet in both) == (x and y)
            assert (packet in either) == (x or y)
            assert (packet in only) == (x and not y)
            assert (packet in compact) == x


@pytest.mark.parametrize("seed", range(4))
def test_the_sets_and_the_evaluator_agree_on_verdict_and_line(seed):
    rng = random.Random(seed)
    for _ in range(25):
        nic = compile_firewall(*random_files(rng), {"net0": NIC}).nics["net0"]
        found = {direction: accepted_traffic(nic, direction) for direction in ("in", "out")}
        examples = [
            example_packet(PacketSet((pattern,)), direction)
            for direction in found
            for p in found[direction]
            for pattern in p.packets.patterns
        ]
        for packet in examples + [random_packet(rng) for _ in range(80)]:
            verdict, line, _ = evaluate(nic, packet)
            accepting_lines = [(p.stage == "unknown", p.line) for p in found[packet.direction] if packet in p.packets]
            assert accepting_lines == ([(verdict == "unknown", line)] if verdict in ("ACCEPT", "unknown") else []), (
                packet
            )


def check_damaged_files(seed):
    rng = random.Random(seed)
    cluster, guest = (corrupt(rng, text) for text in random_files(rng))
    nic = compile_firewall(cluster, guest, {"net0": NIC}).nics["net0"]
    expectation = ExpectedTraffic(own=["192.168.1.210"], local=["10.0.0.0/8"])
    violations = prove(guest, {"net0": expectation}, nics={"net0": NIC}, cluster=cluster)
    assert violations
    for violation in violations:
        assert evaluate(nic, violation.packet).verdict == ("unknown" if violation.kind == "unknown" else "ACCEPT")
    findings = audit(cluster, guest, {"net0": NIC}).findings
    assert findings
    for finding in findings:
        assert read_packet(json.loads(json.dumps(finding.as_json()))["packet"]) == finding.packet
        if finding.kind.startswith(("local-reach", "inbound", "unfiltered", "forged-source", "open-policy")):
            assert finding.verdict == "ACCEPT"


def test_damaged_files_get_examples_that_really_pass():
    for seed in range(40):
        check_damaged_files(seed)

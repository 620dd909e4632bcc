"""The set arithmetic against Python's sets, and the proof against the evaluator."""

import json
import random

import pytest

from agentvm.policy.evaluator import compile_firewall, evaluate, read_packet
from agentvm.policy.proof import Claim, PacketSet, Spans, audit, passages, prove, reach, witness
from tests.policy.evaluator.files import NIC, damaged, random_files, random_packet


def test_spans_behave_as_sets():
    rng = random.Random(0)

    def values(spans):
        return {value for first, last in spans for value in range(first, last + 1)}

    for _ in range(500):
        a, b = (Spans.of((n, n + rng.randrange(4)) for n in rng.sample(range(25), rng.randrange(7))) for _ in "ab")
        assert a & b == Spans.only(*values(a) & values(b))
        assert a | b == Spans.only(*values(a) | values(b))
        assert a - b == Spans.only(*values(a) - values(b))


def test_packet_sets_behave_as_sets():
    rng = random.Random(0)
    for _ in range(15):
        a, b = (reach(compile_firewall(*random_files(rng), {"net0": NIC}).nics["net0"], "out") for _ in "ab")
        both, either, only, compact = a & b, a | b, a - b, a.compact()
        assert compact == a
        for packet in (random_packet(rng) for _ in range(60)):
            x, y = packet in a, packet in b
            assert [packet in each for each in (both, either, only, compact)] == [x and y, x or y, x and not y, x]


@pytest.mark.parametrize("seed", range(4))
def test_the_sets_and_the_evaluator_agree_on_verdict_and_line(seed):
    rng = random.Random(seed)
    for _ in range(25):
        nic = compile_firewall(*random_files(rng), {"net0": NIC}).nics["net0"]
        found = {way: passages(nic, way) for way in ("in", "out")}
        examples = [witness(PacketSet((box,)), way) for way in found for p in found[way] for box in p.packets.boxes]
        for packet in examples + [random_packet(rng) for _ in range(80)]:
            verdict, line, _ = evaluate(nic, packet)
            holders = [(p.gate == "unknown", p.line) for p in found[packet.direction] if packet in p.packets]
            assert holders == ([(verdict == "unknown", line)] if verdict in ("ACCEPT", "unknown") else []), packet


def check_damaged_files(seed):
    rng = random.Random(seed)
    cluster, guest = (damaged(rng, text) for text in random_files(rng))
    nic = compile_firewall(cluster, guest, {"net0": NIC}).nics["net0"]
    claim = Claim(own=["192.168.1.210"], local=["10.0.0.0/8"])
    for violation in prove(guest, {"net0": claim}, nics={"net0": NIC}, cluster=cluster):
        assert evaluate(nic, violation.packet).verdict == ("unknown" if violation.kind == "unknown" else "ACCEPT")
    for finding in audit(cluster, guest, {"net0": NIC}).findings:
        assert read_packet(json.loads(json.dumps(finding.as_json()))["packet"]) == finding.packet
        if finding.kind.startswith(("local-reach", "inbound", "unfiltered", "forged-source", "open-policy")):
            assert finding.verdict == "ACCEPT"


def test_damaged_files_get_examples_that_really_pass():
    for seed in range(40):
        check_damaged_files(seed)

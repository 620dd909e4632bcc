"""Verdicts that were observed in a kernel, under rules that Proxmox's own compiler made."""

import pytest

from agentvm.policy.evaluator import compile_firewall, evaluate, read_packet
from tests.policy.samples import VECTORS


def test_no_vector_is_missing():
    assert sum(len(vector["packets"]) for vector in VECTORS) == 359


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_the_evaluator_agrees_with_the_kernel(vector):
    nic = compile_firewall(vector["cluster_fw"], vector["guest_fw"], {"net0": vector["net0"]}).nics["net0"]
    found = [packet | {"verdict": evaluate(nic, read_packet(packet)).verdict} for packet in vector["packets"]]
    assert found == vector["packets"]

"""Whichever fault interrupts `up`, at whichever write, the next `agentvm up` converges.

By default a seeded sample runs. AGENTVM_SWEEP=all tries every fault at every write, which takes hours;
AGENTVM_SWEEP=kill (or any other faults, with commas) tries those at every write.
"""

import os
import random
import re

import pytest

from tests.support.pve.project import BUILDER, GATEWAY, GUEST, TEMPLATE

pytestmark = pytest.mark.plugin

SWEEP = os.environ.get("AGENTVM_SWEEP")
SAMPLE_SEED = 3

FAULTS = ("kill", "kill-after", "5xx", "5xx-after", "lock", "timeout", "task")


def _firewall_writes(vmid, *, sets, rules):
    vm = f"/{vmid}/firewall"
    # A set's entries are all alike, so only the first and one later entry are tried.
    entries = [(f"{vm}/ipset/.", number) for number in ((1, 20) if sets > 1 else (1,))]
    made = [(f"{vm}/{kind}$", n + 1) for kind, count in (("ipset", sets), ("rules", rules)) for n in range(count)]
    return entries + made


# Each write of a first `up`, as a path pattern and the number of the write to that path.
BAKE = [
    ("^/cluster/firewall/options$", 1),
    ("/download-url$", 1),
    ("/upload$", 1),
    ("/qemu$", 1),
    *((f"/{BUILDER}/{call}$", 1) for call in ("resize", "firewall/options")),
    *_firewall_writes(BUILDER, sets=3, rules=5),
    *((f"/{BUILDER}/{call}$", 1) for call in ("status/start", "status/shutdown", "config", "template")),
    (f"/{BUILDER}/config$", 2),
    ("builder.iso$", 1),
]
BUILD = [
    ("/qemu$", 2),
    *((f"/{TEMPLATE}/{call}$", 1) for call in ("resize", "template", "config", "firewall/options")),
    (f"/{TEMPLATE}/firewall/options$", 2),
    *(("/upload$", number) for number in (2, 3)),
    *((path, number) for path in ("/network$", "/clone$") for number in (1, 2)),
    *((f"/{vmid}/config$", number) for vmid in (GATEWAY, GUEST) for number in (1, 2, 3)),
    *((f"/{vmid}/{call}$", 1) for vmid in (GATEWAY, GUEST) for call in ("firewall/options", "status/start")),
    *((f"/{GUEST}/{call}$", 1) for call in ("resize", "snapshot")),
    *_firewall_writes(GATEWAY, sets=4, rules=7),
    *_firewall_writes(GUEST, sets=1, rules=6),
]
WITNESS = r"/9\d{8}"
MARK = [
    (f"/{BUILDER}/firewall/rules/\\d+$", 1),
    (f"/{BUILDER}/clone$", 1),
    *((f"{WITNESS}/config$", number) for number in (1, 2, 3, 4)),
    *((f"{WITNESS}/{call}", 1) for call in ("firewall/ipset/.", "firewall/rules$", "firewall/rules/.", "status/start")),
    ("witness.iso$", 1),
]


def cases():
    if SWEEP:
        return [
            (fault, *write)
            for fault in (FAULTS if SWEEP == "all" else SWEEP.split(","))
            for write in BUILD + BAKE + MARK
        ]
    seeded = random.Random(SAMPLE_SEED)
    writes = [seeded.choice(BAKE), *seeded.sample(BUILD, 2)]
    sample = [(fault, *write) for fault, write in zip(("5xx-after", "lock", "timeout"), writes, strict=True)]
    bridge = [(fault, "/network$", 2) for fault in ("kill", "task")]  # The bridge is configured, but not yet applied.
    witness = [("kill-after", f"/{BUILDER}/clone$", 1), ("kill-after", f"{WITNESS}/status/start", 1)]
    return [("kill-after", "/clone$", 1), *witness, ("kill", f"/{GATEWAY}/firewall/rules$", 3), *bridge, *sample]


def inject_fault(project, fault, path, number):
    kind, _, after = fault.partition("-")
    if kind == "kill":
        return project.pve.at_write(number, project.kill, path=path, after=bool(after), drop=True)
    return project.pve.inject(kind, write=number, path=path, after=bool(after), seconds=0.5)


def assert_converges(project, pve):
    project.recover()
    project.up()
    found = pve.inventory()
    templates = {vmid: vm["template"] for vmid, vm in found["vms"].items()}
    assert templates == {GATEWAY: False, GUEST: False, TEMPLATE: True, BUILDER: True, project.witness.id: False}
    assert pve.vm(GATEWAY).status == "running"
    assert found["network_changes"][pve.node] == ""
    assert pve.vm(GUEST).status == "running"
    assert list(pve.vm(GUEST).snapshots) == ["base"]
    assert project.faults() == []
    assert "size=32G" in pve.vm(GUEST).config["scsi0"]
    assert "guest" in pve.vm(GUEST).config["tags"]
    assert len(found["volumes"][pve.node]) == 8, "five disks, the stock image and two seeds"


@pytest.mark.parametrize(("fault", "path", "number"), cases())
def test_the_next_up_converges(project, pve, fault, path, number):
    project.isolate()
    injected = inject_fault(project, fault, path, number)
    project.up(succeeds=None)  # A retry may get past it.
    assert injected.hits
    assert_converges(project, pve)


def test_an_interrupted_replacement_resumes(project, pve):
    project.isolate().up()
    unswept = [write for write in pve.writes if not any(re.search(path, write.path) for path, _ in BAKE + BUILD + MARK)]
    assert [write for write in unswept if not write.path.endswith("/fsfreeze-status")] == []  # A POST that only reads.
    first = pve.vm(GUEST).config["smbios1"]
    urn = project.urn("VmLegacy", "agent")

    inject_fault(project, "kill", f"/{GUEST}/?$", 1)
    project.up("--replace", urn, succeeds=False)
    assert_converges(project, pve)
    assert pve.vm(GUEST).config["smbios1"] == first

    inject_fault(project, "kill", "/clone$", 1)
    project.up("--replace", urn, succeeds=False)
    assert_converges(project, pve)
    assert pve.vm(GUEST).config["smbios1"] != first

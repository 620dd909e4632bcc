"""Whatever strikes `up` at whichever write, the next `agentvm up` converges.

By default a seeded sample runs. AGENTVM_SWEEP=all tries every fault at every write, which takes hours;
AGENTVM_SWEEP=kill (or any other faults, with commas) tries those at every write.
"""

import os
import random
import re

import pytest

from tests.pve.project import BUILDER, GUEST, TEMPLATE

pytestmark = pytest.mark.plugin

SWEEP = os.environ.get("AGENTVM_SWEEP")
SAMPLE_SEED = 3

FAULTS = ("kill", "kill-after", "5xx", "5xx-after", "lock", "timeout", "task")


def _firewall(vmid, rules):
    vm = f"/{vmid}/firewall"
    # Of a set's many entries, which are all alike, only the first and a later one.
    entries = [(f"{vm}/ipset/.", number) for number in (1, 20)]
    return [*((f"{vm}/ipset$", n) for n in (1, 2, 3)), *entries, *((f"{vm}/rules$", n + 1) for n in range(rules))]


# Each write of a first `up`, as a path and which write to that path.
BAKE = [
    ("^/cluster/firewall/options$", 1),
    ("/download-url$", 1),
    ("/upload$", 1),
    ("/qemu$", 1),
    *((f"/{BUILDER}/{call}$", 1) for call in ("resize", "firewall/options")),
    *_firewall(BUILDER, rules=5),
    *((f"/{BUILDER}/{call}$", 1) for call in ("status/start", "status/shutdown", "config", "template")),
    (f"/{BUILDER}/config$", 2),
    ("builder.iso$", 1),
]
BUILD = [
    ("/qemu$", 2),
    *((f"/{TEMPLATE}/{call}$", 1) for call in ("resize", "template", "firewall/options")),
    (f"/{TEMPLATE}/firewall/options$", 2),
    ("/upload$", 2),
    ("/clone$", 1),
    *((f"/{GUEST}/config$", number) for number in (1, 2, 3)),
    *((f"/{GUEST}/{call}$", 1) for call in ("resize", "firewall/options", "status/start", "snapshot")),
    (f"/{GUEST}/firewall/ipset$", 4),
    *_firewall(GUEST, rules=7),
]


def cases():
    if SWEEP:
        return [(fault, *write) for fault in (FAULTS if SWEEP == "all" else SWEEP.split(",")) for write in BUILD + BAKE]
    seeded = random.Random(SAMPLE_SEED)
    writes = [seeded.choice(BAKE), *seeded.sample(BUILD, 3)]
    sample = [(fault, *write) for fault, write in zip(("task", "5xx-after", "lock", "timeout"), writes, strict=True)]
    return [("kill-after", "/clone$", 1), ("kill", f"/{GUEST}/firewall/rules$", 3), *sample]


def strike(project, fault, path, number):
    kind, _, after = fault.partition("-")
    if kind == "kill":
        return project.pve.at_write(number, project.kill, path=path, after=bool(after), drop=True)
    return project.pve.inject(kind, write=number, path=path, after=bool(after), seconds=0.5)


def assert_converges(project, pve):
    project.recover()
    project.up()
    found = pve.inventory()
    assert {vmid: vm["template"] for vmid, vm in found["vms"].items()} == {GUEST: False, TEMPLATE: True, BUILDER: True}
    assert (pve.vm(GUEST).status, list(pve.vm(GUEST).snapshots), project.faults()) == ("running", ["base"], [])
    assert "size=32G" in pve.vm(GUEST).config["scsi0"]
    assert "guest" in pve.vm(GUEST).config["tags"]
    assert len(found["volumes"][pve.node]) == 5, "three disks, the stock image and one seed"


@pytest.mark.parametrize(("fault", "path", "number"), cases())
def test_the_next_up_converges(project, pve, fault, path, number):
    struck = strike(project, fault, path, number)
    project.up(succeeds=None)  # A retry may get past it.
    assert struck.hits
    assert_converges(project, pve)


def test_an_interrupted_replacement_resumes(project, pve):
    project.up()
    unswept = [write for write in pve.writes if not any(re.search(path, write.path) for path, _ in BAKE + BUILD)]
    assert unswept == []
    first = pve.vm(GUEST).config["smbios1"]
    urn = project.urn("VmLegacy", "agent")

    strike(project, "kill", f"/{GUEST}/?$", 1)
    project.up("--replace", urn, succeeds=False)
    assert_converges(project, pve)
    assert pve.vm(GUEST).config["smbios1"] == first

    strike(project, "kill", "/clone$", 1)
    project.up("--replace", urn, succeeds=False)
    assert_converges(project, pve)
    assert pve.vm(GUEST).config["smbios1"] != first

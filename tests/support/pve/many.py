"""A project with a stack on each node of a large fake cluster."""

import copy
import shutil

import pytest

from agentvm.project import StackFiles


def nodes(*counts):
    """Return a mark that runs a test on a cluster of each size."""
    # Watching visits every VM, which for each read would take the fake far longer than agentvm takes to ask.
    clusters = [{"nodes": tuple(f"pve{n}" for n in range(1, count + 1)), "watches_reads": False} for count in counts]
    return pytest.mark.parametrize("pve", clusters, indirect=True, ids=[f"{count}-nodes" for count in counts])


def plant_stacks(lab, *, running):
    """Give each node a `lan` stack of its name, with one guest and a VM of somebody else's. Return the projects."""
    labs = []
    for number, node in enumerate(lab.pve.nodes, 1):
        labs.append(each := copy.copy(lab))
        each.files = StackFiles(lab.files.project, node)
        each.host = lab.host | {"node": node}
        each.template = lab.template | {"id": 9000 + 10 * number, "address": f"192.0.2.{20 + number}"}
        each.guests = {"agent": {"id": 200 + number, "address": f"192.0.2.{120 + number}"}}
        shutil.copy(lab.pve.ca_file, each.files.file.with_name(f"{node}.ca.pem"))
        each.plant_guest(running=running)
        lab.pve.plant_vm(500 + number, node=node)
    return labs

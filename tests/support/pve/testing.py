"""Helpers for the tests of the fake itself."""

import pytest
from proxmoxer import ResourceException

IMAGE = "local:import/debian.qcow2"


def outcome(node, upid):
    return node.tasks(upid).status.get()["exitstatus"]


def refused(message):
    return pytest.raises(ResourceException, match=message)


def close(pve, vm):
    pve.client().cluster.firewall.options.put(enable=1)
    vm.firewall.options.put(enable=1, policy_in="DROP", policy_out="DROP")

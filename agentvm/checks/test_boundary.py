"""Checks of the boundary between the guest and its host: the firewall, shared folders and credentials."""

import pytest
from testinfra.host import Host

from agentvm.checks.rules import Rules
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.spec import Machine

_VIRTIO_9P, _VIRTIO_FS = "0x0009", "0x001a"


@pytest.mark.promise(4)
def test_firewall_is_the_declared_one(deployment: Deployment, machine: Machine, rules: Rules) -> None:
    vm = deployment.vm(machine)
    if vm.power() is Power.ABSENT:
        pytest.skip(f"{machine.name} is absent")
    if faults := vm.read_firewall().sizes or rules.faults():
        pytest.fail("; ".join(faults))


@pytest.mark.promise(5)
def test_has_no_host_share(root: Host, machine: Machine) -> None:
    """Check that the guest has no shared folder other than those that the stack declares."""
    devices = root.check_output("cat /sys/bus/virtio/devices/*/device").split()
    declared = [_VIRTIO_FS] * len(machine.mounts or ())
    assert [device for device in devices if device in (_VIRTIO_9P, _VIRTIO_FS)] == declared


@pytest.mark.promise(5)
def test_has_no_ssh_agent_or_token(dev: Host) -> None:
    assert {"SSH_AUTH_SOCK", "PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN"} & set(dev.environment()) == set()

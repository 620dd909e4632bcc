"""Starts a guest or the gateway, always after confirming its firewall. No other code switches them on."""

from collections.abc import Callable

from agentvm import readings
from agentvm.errors import FailedError
from agentvm.guest import unfiltered
from agentvm.hosts import Host, Power, Readback, Vm
from agentvm.policy import fw
from agentvm.project import StackFiles
from agentvm.spec import Machine


class WrongFirewallError(FailedError):
    """The firewall that the host reports differs from the declared one."""


def firewall_faults(readback: Readback, wanted: str) -> list[str]:
    """List the differences between a VM's firewall and the `wanted` .fw text."""
    return [*readback.faults, *readback.outside, *fw.differences(wanted, readback.text)]


def confirm(vm: Vm, wanted: str) -> None:
    """Raise unless the VM's firewall matches the `wanted` .fw text."""
    if faults := firewall_faults(vm.read_firewall(), wanted):
        raise WrongFirewallError(
            f"{vm.machine.name}'s firewall is not the one that the stack declares: {summary(faults)}",
            "run `agentvm up`",
        )


def confirm_and_start(
    stack: StackFiles,
    host: Host,
    machine: Machine,
    wanted: str,
    *,
    wait_before_start: Callable[[], object] | None = None,
    just_read: readings.Answers | None = None,
) -> None:
    """Confirm that the machine's firewall is the `wanted` one and is enforced, then start the machine if it is off.

    `wait_before_start` blocks until it is this machine's turn to start. It is called after the slow check that the
    firewall is enforced, so that all the waiting machines can share one such check. `just_read` is the caller's
    look at the machine, to go on from. The firewall is read anew before the start in any case.
    """
    vm = host.vm(machine)
    with readings.shared(just_read):
        power = vm.power()
        if power is Power.ABSENT:
            raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
        if power is Power.STOPPED and vm.config:
            # The VM may be off only for a Proxmox backup, which locks it and later restarts it. So wait for that.
            vm.config.await_unlock()
            power = vm.power()
        confirm(vm, wanted)
    unfiltered.require_evidence(stack, host)
    if power is Power.STOPPED:
        if wait_before_start:
            wait_before_start()
        with readings.shared():
            confirm(vm, wanted)  # Somebody may have changed the firewall during the wait.
            vm.start()


def summary(faults: list[str]) -> str:
    return "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")

"""Confirm, then start: the only way that a guest or the gateway is ever switched on."""

from collections.abc import Callable

from agentvm.errors import FailedError
from agentvm.guest import unfiltered
from agentvm.hosts import Host, Power, Readback
from agentvm.policy import fw
from agentvm.project import StackFiles
from agentvm.spec import Machine


class WrongFirewallError(FailedError):
    """What the host reads back is not what was declared."""


def firewall_faults(host: Host, machine: Machine, wanted: str) -> list[str]:
    return faults_of(host.vm(machine).read_firewall(), wanted)


def faults_of(found: Readback, wanted: str) -> list[str]:
    return [*found.faults, *found.outside, *fw.differences(wanted, found.text)]


def confirm(host: Host, machine: Machine, wanted: str) -> None:
    if faults := firewall_faults(host, machine, wanted):
        raise WrongFirewallError(
            f"{machine.name}'s firewall is not the one that the stack declares: {summary(faults)}",
            "run `agentvm up`",
        )


def confirm_and_start(
    stack: StackFiles, host: Host, machine: Machine, wanted: str, *, turn: Callable[[], object] | None = None
) -> None:
    """`turn` returns once it may start. Machines that wait for each other thus gather their evidence together."""
    vm = host.vm(machine)
    power = vm.power()
    if power is Power.ABSENT:
        raise FailedError(f"{machine.name} has not been made", "run `agentvm up`")
    if power is Power.STOPPED and vm.config:
        # First, so that the evidence is fresh at the start. A backup in stop mode ends by starting the guest itself.
        vm.config.await_unlock()
        power = vm.power()
    confirm(host, machine, wanted)
    unfiltered.require_evidence(stack, host)
    if power is Power.STOPPED:
        if turn:
            turn()
        confirm(host, machine, wanted)  # The wait can be long enough for somebody to change it.
        vm.start()


def summary(faults: list[str]) -> str:
    return "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")

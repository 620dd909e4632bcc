"""Changing which addresses may reach the guests (`network.workstations`), without running Pulumi or restarting a VM.

An `up` from a checkout that lacks the edit treats the new rules as drift, and restarts the VM.
"""

from ipaddress import IPv4Address, IPv4Network

from agentvm import progress
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest import gateway_sync, unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.hosts.host import Sharing
from agentvm.operations import lock, prompts
from agentvm.policy import format_network
from agentvm.project import StackFiles, edit
from agentvm.spec import Machine, builder_machine, values


def require_shareable(deployment: Deployment) -> Sharing:
    """Return the host's interface for sharing a stack between computers. Raise for the local host, which has none."""
    if not deployment.host.sharing:
        raise InputError("the local host's guests are for this computer alone", "share a Proxmox stack instead")
    return deployment.host.sharing


def own_address(deployment: Deployment) -> IPv4Address | None:
    """Return the address from which the machines see this computer connect, or None if that cannot be determined."""
    return deployment.vm(builder_machine(deployment.stack)).own_source()


def add(deployment: Deployment, text: str | None) -> IPv4Network:
    """Let an address or range (default: this computer's) reach the guests. If already listed, reapply the rules."""
    require_shareable(deployment)
    if text is not None:
        entry: IPv4Network = prompts.parse_value("the workstation", values.Range, text)
    elif own := own_address(deployment):
        entry = IPv4Network(own)
    else:
        raise InputError(
            "the address that the guests see cannot be told from here",
            "name it: that of the jump host, or of this computer's VPN, on the node's network",
        )
    with lock.exclusive(deployment):
        listed = list(deployment.files.load().network.workstations)
        _apply_entries(deployment.files, listed if any(map(entry.subnet_of, listed)) else [*listed, entry])
    return entry


def remove(deployment: Deployment, text: str, *, force: bool) -> None:
    require_shareable(deployment)
    entry = prompts.parse_value("the workstation", values.Range, text)
    with lock.exclusive(deployment):
        current = Deployment(deployment.files, deployment.files.load())
        _apply_entries(current.files, _entries_without(current, entry, force))


def _entries_without(deployment: Deployment, entry: IPv4Network, force: bool) -> list[IPv4Network]:
    """Return the allowed addresses without `entry`. Raise if removing it would, or might, lock this computer out."""
    listed = deployment.stack.network.workstations
    if entry not in listed and not _is_still_in_force(deployment, entry):
        raise InputError(
            f"{format_network(entry)} is not listed", f"name one of: {', '.join(map(format_network, listed))}"
        )
    if not (remaining := [other for other in listed if other != entry]):
        raise InputError(f"{format_network(entry)} is the only entry, so nobody could get in", "add another first")
    own = own_address(deployment)
    if not (own and any(own in other for other in remaining)):
        if own and own in entry:
            raise InputError(
                f"this computer is {own}, and would be locked out", f"first add {own}, or remove it from another one"
            )
        if not force:
            raise InputError(
                f"this computer may be getting in as {format_network(entry)}, by a jump host, a VPN or a router",
                "if it is not, pass --force",
            )
    return remaining


def _is_still_in_force(deployment: Deployment, entry: IPv4Network) -> bool:
    """Return whether the host or the gateway may still admit an entry that is no longer in the stack file."""
    in_force = (deployment.vm(machine).read_firewall().text for machine in _machines_facing_workstations(deployment))
    spellings = {str(entry), format_network(entry)}
    return any(spellings & {*text.split()} for text in in_force) or gateway_sync.is_behind(deployment)


def _machines_facing_workstations(deployment: Deployment) -> list[Machine]:
    """Return the existing machines that workstations connect to: the gateway, or the guests if there is none."""
    machines = [deployment.gateway] if deployment.gateway else deployment.machines()
    return [machine for machine in machines if deployment.vm(machine).power() is not Power.ABSENT]


def _apply_entries(files: StackFiles, entries: list[IPv4Network]) -> None:
    """Write the allowed workstation addresses to the stack file, the host's firewall and the gateway.

    A failure after the stack file is validated keeps the edit, so that a retry or `up` can finish updating the host.
    """
    with edit.undone_on_failure(edit.set_ranges(files, ("network", "workstations"), entries)):
        changed = Deployment(files, files.load())
        changed.prove()
        machines = _machines_facing_workstations(changed)
    if changed.gateway and machines:
        gateway_sync.defer(files)
    for machine in machines:
        require_shareable(changed).set_callers(machine, changed.rules(machine))
    if any(changed.vm(machine).power() is Power.RUNNING for machine in machines):
        progress.say("Waiting until the host has applied the rules.")
        unfiltered.require_evidence(files, changed.host)
    if changed.gateway and machines:
        _update_gateway(changed)


def _update_gateway(deployment: Deployment) -> None:
    """Send the workstation addresses to the gateway, which accepts Mosh from them and bars guests from them."""
    if deployment.vm(deployment.require_gateway()).power() is not Power.RUNNING:
        return
    try:
        gateway_sync.catch_up(deployment)
    except AgentvmError as error:
        raise UnreachableError(
            f"the host's rules are changed, but not the gateway's own: {error.cause}",
            f"{error.fix}; then run `agentvm start`, or `agentvm up` on a computer that gets in",
        ) from None

"""Changing `network.workstations`: in the stack file and at once on the host, with no Pulumi and no restart."""

from ipaddress import IPv4Address, IPv4Network

from agentvm import progress
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest import relaying, unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.policy import spell
from agentvm.project import edit
from agentvm.spec import builder_machine
from agentvm.workstation import locking


def own_address(deployment: Deployment) -> IPv4Address | None:
    return deployment.host.own_source(builder_machine(deployment.stack))


def add(deployment: Deployment, entry: IPv4Network | None) -> IPv4Network:
    """This computer's address, unless one is given. One that is listed already is still put in force."""
    if not entry:
        if not (own := own_address(deployment)):
            raise InputError(
                "the address that the guests see cannot be told from here",
                "name it: that of the jump host, or of this computer's VPN, on the node's network",
            )
        entry = IPv4Network(own)
    listed = list(deployment.stack.network.workstations)
    _apply(deployment, listed if any(map(entry.subnet_of, listed)) else [*listed, entry])
    return entry


def remove(deployment: Deployment, entry: IPv4Network, *, force: bool) -> None:
    listed = deployment.stack.network.workstations
    if entry not in listed:
        raise InputError(f"{spell(entry)} is not listed", f"name one of: {', '.join(map(spell, listed))}")
    if not (left := [other for other in listed if other != entry]):
        raise InputError(f"{spell(entry)} is the only entry, so nobody could get in", "add another first")
    own = own_address(deployment)
    if not (own and any(own in other for other in left)):
        if own and own in entry:
            raise InputError(
                f"this computer is {own}, and would be locked out", f"first add {own}, or remove it from another one"
            )
        if not force:
            raise InputError(
                f"this computer may be getting in as {spell(entry)}, by a jump host, a VPN or a router",
                "if it is not, pass --force",
            )
    _apply(deployment, left)


def _apply(deployment: Deployment, entries: list[IPv4Network]) -> None:
    """The file stays changed once the host may have been, so running this again, or `up`, finishes the work."""
    files = deployment.files
    with locking.exclusive(deployment):
        with edit.undone_on_failure(files):
            edit.set_ranges(files, ("network", "workstations"), entries)
            changed = Deployment(files, files.load())
            changed.prove()
            called = [changed.gateway] if changed.gateway else changed.machines()
            made = [machine for machine in called if changed.host.power(machine) is not Power.ABSENT]
        for machine in made:
            changed.host.set_callers(machine, changed.rules(machine))
        if Power.RUNNING in map(changed.host.power, made):
            progress.say("Waiting until the host has applied the rules.")
            unfiltered.require_evidence(files, changed.host)
        if changed.gateway and made:
            _tell_gateway(changed)


def _tell_gateway(deployment: Deployment) -> None:
    """Its own filter forwards Mosh for the workstations, and its proxy counts them as local."""
    relaying.defer(deployment.files)
    if deployment.host.power(deployment.require_gateway()) is not Power.RUNNING:
        return
    try:
        relaying.catch_up(deployment)
    except AgentvmError as error:
        raise UnreachableError(
            f"the host's rules are changed, but not the gateway's own: {error.cause}",
            f"{error.fix}; then run `agentvm start`, or `agentvm up` on a computer that gets in",
        ) from None

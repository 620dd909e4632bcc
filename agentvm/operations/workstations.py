"""Changing `network.workstations`: in the stack file and at once on the host, with no Pulumi and no restart."""

from ipaddress import IPv4Address, IPv4Network

from agentvm import progress
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.guest import gateway_sync, unfiltered
from agentvm.guest.deployment import Deployment
from agentvm.hosts import Power
from agentvm.operations import lock
from agentvm.operations.computers import require_shareable
from agentvm.policy import spell
from agentvm.project import StackFiles, edit
from agentvm.spec import Machine, builder_machine


def own_address(deployment: Deployment) -> IPv4Address | None:
    return deployment.vm(builder_machine(deployment.stack)).own_source()


def add(deployment: Deployment, entry: IPv4Network | None) -> IPv4Network:
    """This computer's address, unless one is given. One that is listed already is still put in force."""
    if not entry:
        if not (own := own_address(deployment)):
            raise InputError(
                "the address that the guests see cannot be told from here",
                "name it: that of the jump host, or of this computer's VPN, on the node's network",
            )
        entry = IPv4Network(own)
    with lock.exclusive(deployment):
        listed = list(deployment.files.load().network.workstations)
        _apply(deployment.files, listed if any(map(entry.subnet_of, listed)) else [*listed, entry])
    return entry


def remove(deployment: Deployment, entry: IPv4Network, *, force: bool) -> None:
    with lock.exclusive(deployment):
        _remove(Deployment(deployment.files, deployment.files.load()), entry, force)


def _remove(deployment: Deployment, entry: IPv4Network, force: bool) -> None:
    listed = deployment.stack.network.workstations
    if entry not in listed and not _is_unfinished(deployment, entry):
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
    _apply(deployment.files, left)


def _is_unfinished(deployment: Deployment, entry: IPv4Network) -> bool:
    """Whether the host or the gateway may still let in an entry that the file has lost."""
    in_force = (deployment.vm(machine).read_firewall().text for machine in _called(deployment))
    return any({str(entry), spell(entry)} & {*text.split()} for text in in_force) or gateway_sync.is_behind(deployment)


def _called(deployment: Deployment) -> list[Machine]:
    called = [deployment.gateway] if deployment.gateway else deployment.machines()
    return [machine for machine in called if deployment.vm(machine).power() is not Power.ABSENT]


def _apply(files: StackFiles, entries: list[IPv4Network]) -> None:
    """The file stays changed once the host may have been, so running this again, or `up`, finishes the work."""
    with edit.undone_on_failure(edit.set_ranges(files, ("network", "workstations"), entries)):
        changed = Deployment(files, files.load())
        changed.prove()
        made = _called(changed)
    if changed.gateway and made:
        gateway_sync.defer(files)
    for machine in made:
        require_shareable(changed).set_callers(machine, changed.rules(machine))
    if any(changed.vm(machine).power() is Power.RUNNING for machine in made):
        progress.say("Waiting until the host has applied the rules.")
        unfiltered.require_evidence(files, changed.host)
    if changed.gateway and made:
        _tell_gateway(changed)


def _tell_gateway(deployment: Deployment) -> None:
    """Its own filter forwards Mosh for the workstations, and its proxy counts them as local."""
    if deployment.vm(deployment.require_gateway()).power() is not Power.RUNNING:
        return
    try:
        gateway_sync.catch_up(deployment)
    except AgentvmError as error:
        raise UnreachableError(
            f"the host's rules are changed, but not the gateway's own: {error.cause}",
            f"{error.fix}; then run `agentvm start`, or `agentvm up` on a computer that gets in",
        ) from None

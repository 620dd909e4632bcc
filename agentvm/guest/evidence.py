"""Evidence that the host has applied the firewall rules that it stores.

Proxmox applies a node's rules all together, and one bad rule on anybody's VM stops it without a word. So a marker is
stored after our rules, and a trusted machine watches for its effect. Once that shows, what came before it is in force.
"""

from contextlib import nullcontext
from dataclasses import dataclass

from filelock import FileLock

from agentvm import policy, progress
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest.probe import Attempt, run_probe
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh import authorized_keys
from agentvm.guest.ssh.connection import ADMIN, BOOT_TIMEOUT, Ssh
from agentvm.hosts import Host, Power
from agentvm.hosts.witness import CONTROL, SENDER_IPV6, Keys, Witness, marked_address, sender_mac
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine
from agentvm.waiting import eventually

PATIENCE = 45.0  # Seconds until it gives up. The node begins a cycle every 10.
INTERVAL = 0.2
KINDS = ("IPv4", "IPv6", "ARP")

_NOT_APPLIED = "the node is not applying its firewall"


@dataclass(frozen=True)
class Sighting:
    """Which kinds of frame got through the firewall."""

    marked: frozenset[str]  # With the marker's number.
    leaked: frozenset[str]  # With the control's, which nothing allows.

    @property
    def is_evidence(self) -> bool:
        return self.marked == set(KINDS) and not self.leaked

    def __str__(self) -> str:
        if self.leaked:
            return f"it lets through {_listed(self.leaked)} that a rule forbids"
        return f"after {PATIENCE:.0f} s a new rule has no effect on {_listed(frozenset(KINDS) - self.marked)}"


class NoEvidenceError(FailedError):
    # Otherwise the node still holds the rules that it last applied, under which our guests were started.
    is_unfiltered = False


def require(stack: StackFiles, host: Host) -> None:
    """Return once all that is stored now is known to be in force. Callers at the same time share one marker."""
    if host.witness:
        _Visit(stack, host, host.witness).require()


def require_of_builder(host: Host, builder: Machine, ssh: Ssh) -> None:
    """The builder is its own witness, as there is no template yet to make one from. It was marked at its start."""
    if host.witness:
        _await_marker(host.witness, builder, ssh, None)


def last_marker(stack: StackFiles, host: Host) -> Sighting | None:
    """What has become of the marker that is stored. It changes nothing, and is None where nobody can be asked."""
    try:
        return _Visit(stack, host, host.witness).look() if host.witness else None
    except AgentvmError:
        return None


class _Visit:
    def __init__(self, files: StackFiles, host: Host, witness: Witness) -> None:
        self._files, self._host, self._witness = files, host, witness
        self._stack = files.load()
        self._machine = witness.machine(self._stack)
        self._lock = FileLock(files.private("witness.lock"))

    def require(self) -> None:
        earlier = self._witness.marker(self._machine)
        with self._lock:
            ssh = self._meet(earlier)
        _await_marker(self._witness, self._machine, ssh, self._lock)

    def look(self) -> Sighting | None:
        with self._lock:
            if self._host.vm(self._machine).power() is not Power.RUNNING or not (keys := self._keys()):
                return None
            ssh = self._ssh(keys)
            ssh.open()
            return look(self._witness, self._machine, ssh)

    def _meet(self, earlier: int | None) -> Ssh:
        """See that it runs and answers, with a marker that is later than this one."""
        if keys := self._keys():
            if self._witness.marker(self._machine) in (earlier, None):
                self._mark()
            return self._reach(keys)
        progress.say("Making the witness, a small VM that sees whether the node applies its firewall.")
        admitted = authorized_keys.authorized_keys(self._files)
        seed = make_seed(self._machine, Identity(self._files).login_key().public, others=admitted)
        keys = Keys(seed.host_key, admitted)
        with self._witness.making(self._machine, self._stack, seed.iso, keys):
            self._mark()
            return self._reach(keys)

    def _keys(self) -> Keys | None:
        """Of a witness that lets this computer in, and none that was removed."""
        keys, roster = self._witness.keys(self._machine, self._stack), self._files.roster()
        if not keys or Identity(self._files).login_key().public not in keys.logins:
            return None
        return None if roster and set(roster.removed) & set(keys.logins) else keys

    def _mark(self) -> None:
        self._witness.mark(self._machine, policy.witness_rules(self._stack))

    def _reach(self, keys: Keys) -> Ssh:
        ssh = self._ssh(keys)
        if was_off := self._host.vm(self._machine).power() is Power.STOPPED:
            ssh.close()
            self._host.vm(self._machine).start()
        try:
            ssh.wait(BOOT_TIMEOUT if was_off else 2 * PATIENCE)
        except UnreachableError as error:
            # A halted firewall may be keeping this computer out, with the rules of an earlier day.
            if (found := self._witness.diagnose()).is_halted:
                raise NoEvidenceError(f"{_NOT_APPLIED}, and {error.cause}. {found.log}", found.fix) from None
            raise UnreachableError(
                f"the node's firewall cannot be confirmed, as {error.cause}",
                f"{error.fix}. If VM {self._machine.id} hangs, stop and delete it: another will be made",
            ) from None
        return ssh

    def _ssh(self, keys: Keys) -> Ssh:
        return Ssh(self._files, self._host, self._machine, ADMIN, seed_key=keys.host)


def _await_marker(witness: Witness, machine: Machine, ssh: Ssh, lock: FileLock | None) -> None:
    sightings: list[Sighting] = []

    def shows() -> bool:
        with lock or nullcontext():  # sshd takes ten sessions at a time.
            sightings.append(look(witness, machine, ssh))
        return sightings[-1].is_evidence

    if eventually(shows, timeout=PATIENCE, interval=INTERVAL):
        return
    found = witness.diagnose()
    error = NoEvidenceError(f"{_NOT_APPLIED}: {sightings[-1]}. {found.log}", found.fix)
    error.is_unfiltered = bool(sightings[-1].leaked)
    raise error


def look(witness: Witness, machine: Machine, ssh: Ssh) -> Sighting:
    """The control goes before and after, so a firewall that comes or goes meanwhile is not taken for the marker."""
    number = witness.marker(machine)  # Another caller may have written a later one, which is as good.
    numbers = [CONTROL, *([number] if number else []), CONTROL]
    sent = [(each, kind) for each in numbers for kind in KINDS]
    arrived = run_probe(ssh, "cross", [_frame(machine, *frame) for frame in sent])
    through = {frame for frame, yes in zip(sent, arrived, strict=True) if yes is True}
    return Sighting(*(frozenset(kind for each, kind in through if each == wanted) for wanted in (number, CONTROL)))


def _frame(machine: Machine, number: int, kind: str) -> Attempt:
    """From the second NIC to the first, and to the machine's own address, so that nothing leaves the node."""
    own = SENDER_IPV6 if kind == "IPv6" else machine.address
    return {
        "nic": sender_mac(machine),
        "mac": sender_mac(machine),
        "to_mac": machine.mac,
        "source": str(marked_address(number) if kind == "ARP" else own),
        "address": str(own),
        "transport": "arp" if kind == "ARP" else "udp",
        "port": number,
    }


def _listed(kinds: frozenset[str]) -> str:
    return ", ".join(kind for kind in KINDS if kind in kinds)

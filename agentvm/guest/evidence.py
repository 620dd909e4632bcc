"""Gathers evidence that the host enforces the firewall rules that it stores.

Proxmox applies all of a node's rules together, and silently applies none if any VM has a bad rule. So after storing its
rules, agentvm stores a "marker": a rule that lets newly numbered test frames reach a trusted VM, the "witness". Once
those frames get through, the node has applied the marker, and therefore all the rules stored before it.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from filelock import FileLock

from agentvm import policy, progress, readings
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest.probe import Attempt, run_probe
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh import authorized_keys
from agentvm.guest.ssh.connection import ADMIN, BOOT_TIMEOUT, Ssh
from agentvm.hosts import Host, Power
from agentvm.hosts.witness import CONTROL_NUMBER, SENDER_IPV6, Witness, WitnessKeys, marked_address, sender_mac
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine
from agentvm.waiting import eventually

PATIENCE = 45.0  # Seconds to wait for a new firewall rule to take effect. Proxmox applies rules every 10 seconds.
INTERVAL = 0.2  # Seconds between probes.
KINDS = ("IPv4", "IPv6", "ARP")  # The kinds of network frame that are sent to test the firewall.

_NOT_APPLIED = "the node is not applying its firewall"


@dataclass(frozen=True)
class ProbeResult:
    """The kinds of test frame that got through the firewall of the witness, the VM that tests rule enforcement."""

    marked: frozenset[str]  # Kinds that got through as intended, because the marker (the test rule) allows them.
    leaked: frozenset[str]  # Kinds that got through although no rule allows them.

    @property
    def is_evidence(self) -> bool:
        return self.marked == set(KINDS) and not self.leaked

    def __str__(self) -> str:
        if self.leaked:
            return f"it lets through {_join_kinds(self.leaked)} that a rule forbids"
        return f"after {PATIENCE:.0f} s a new rule has no effect on {_join_kinds(frozenset(KINDS) - self.marked)}"


class NoEvidenceError(FailedError):
    # True if the Proxmox firewall let forbidden traffic through. False if it only fails to apply new rules.
    is_unfiltered = False


def require(stack: StackFiles, host: Host) -> None:
    """Wait until the host is seen to enforce all its stored firewall rules, or raise. Concurrent calls share a test."""
    if host.witness:
        _WitnessVm(stack, host, host.witness).require()


def require_of_builder(host: Host, builder: Machine, ssh: Ssh) -> None:
    """Wait until the image builder's firewall is in force. It tests itself: the usual test VM needs a built image."""
    if host.witness:
        _await_marker(host.witness, builder, ssh, nullcontext())


def last_marker(stack: StackFiles, host: Host) -> ProbeResult | None:
    """Test the firewall without storing a new test rule. Return None if the test VM is off or unreachable."""
    try:
        return _WitnessVm(stack, host, host.witness).probe_if_running() if host.witness else None
    except AgentvmError:
        return None


class _WitnessVm:
    """Creates, starts and connects to the VM that tests the firewall. A file lock makes agentvm commands take turns."""

    def __init__(self, files: StackFiles, host: Host, witness: Witness) -> None:
        self._files, self._host, self._witness = files, host, witness
        self._stack = files.load()
        self._machine = witness.machine(self._stack)
        self._vm = host.vm(self._machine)
        self._lock = FileLock(files.private("witness.lock"))

    def require(self) -> None:
        earlier = self._witness.marker(self._machine)
        with self._lock:
            ssh = self._mark_and_connect(earlier)
        _await_marker(self._witness, self._machine, ssh, self._lock)

    def probe_if_running(self) -> ProbeResult | None:
        with self._lock, readings.shared():
            if self._vm.power() is not Power.RUNNING or not (keys := self._usable_keys()):
                return None
            ssh = self._ssh(keys)
            ssh.open()
            return look(self._witness, self._machine, ssh)

    def _mark_and_connect(self, earlier: int | None) -> Ssh:
        """Store a new marker (the test rule) and connect to the witness VM, creating that VM if need be.

        If the stored marker's number is no longer `earlier`, a concurrent call has just stored one, which is reused.
        """
        with readings.shared():
            if keys := self._usable_keys():
                power = self._vm.power()
                if self._witness.marker(self._machine) in (earlier, None):
                    self._write_marker()
        if keys:
            return self._connect(keys, power)
        progress.say("Making the witness, a small VM that sees whether the node applies its firewall.")
        logins = authorized_keys.authorized_keys(self._files)
        seed = make_seed(self._machine, Identity(self._files).login_key().public, others=logins)
        keys = WitnessKeys(seed.host_key, logins)
        with self._witness.creating(self._machine, self._stack, seed.iso, keys):
            self._write_marker()
            return self._connect(keys, self._vm.power())

    def _usable_keys(self) -> WitnessKeys | None:
        """Return the test VM's SSH keys, or None if it would refuse this computer or let a removed computer in."""
        keys, roster = self._witness.keys(self._machine, self._stack), self._files.roster()
        if not keys or Identity(self._files).login_key().public not in keys.logins:
            return None
        return None if roster and set(roster.removed) & set(keys.logins) else keys

    def _write_marker(self) -> None:
        self._witness.mark(self._machine, policy.witness_rules(self._stack))

    def _connect(self, keys: WitnessKeys, power: Power) -> Ssh:
        ssh = self._ssh(keys)
        if was_off := power is Power.STOPPED:
            ssh.close()
            self._vm.start()
        try:
            ssh.wait(BOOT_TIMEOUT if was_off else 2 * PATIENCE)
        except UnreachableError as error:
            # If the firewall has stopped updating, its stale rules may be what blocks this computer.
            if (diagnosis := self._witness.diagnose()).is_halted:
                raise NoEvidenceError(f"{_NOT_APPLIED}, and {error.cause}. {diagnosis.log}", diagnosis.fix) from None
            raise UnreachableError(
                f"the node's firewall cannot be confirmed, as {error.cause}",
                f"{error.fix}. If VM {self._machine.id} hangs, stop and delete it: another will be made",
            ) from None
        return ssh

    def _ssh(self, keys: WitnessKeys) -> Ssh:
        return Ssh(self._files, self._host, self._machine, ADMIN, seed_key=keys.host)


def _await_marker(witness: Witness, machine: Machine, ssh: Ssh, lock: AbstractContextManager[object]) -> None:
    results: list[ProbeResult] = []

    def marker_has_effect() -> bool:
        with lock:  # Probes take turns, because sshd allows only ten sessions at once.
            results.append(look(witness, machine, ssh))
        return results[-1].is_evidence

    if eventually(marker_has_effect, timeout=PATIENCE, interval=INTERVAL):
        return
    diagnosis = witness.diagnose()
    error = NoEvidenceError(f"{_NOT_APPLIED}: {results[-1]}. {diagnosis.log}", diagnosis.fix)
    error.is_unfiltered = bool(results[-1].leaked)
    raise error


def look(witness: Witness, machine: Machine, ssh: Ssh) -> ProbeResult:
    """Send frames that the marker (the test rule) allows, and control frames that no rule allows. Return which came.

    Control frames are sent both first and last, so they also reveal a firewall that was off for only part of the test.
    """
    number = witness.marker(machine)  # If another command has stored a newer test rule, testing that is as good.
    numbers = [CONTROL_NUMBER, *([number] if number else []), CONTROL_NUMBER]
    sent = [(each, kind) for each in numbers for kind in KINDS]
    arrived = run_probe(ssh, "cross", [_test_frame(machine, *frame) for frame in sent])
    through = {frame for frame, yes in zip(sent, arrived, strict=True) if yes is True}
    return ProbeResult(
        *(frozenset(kind for each, kind in through if each == wanted) for wanted in (number, CONTROL_NUMBER))
    )


def _test_frame(machine: Machine, number: int, kind: str) -> Attempt:
    """Describe a test frame from the machine's second NIC to its first. Such a frame never leaves the Proxmox node."""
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


def _join_kinds(kinds: frozenset[str]) -> str:
    return ", ".join(kind for kind in KINDS if kind in kinds)

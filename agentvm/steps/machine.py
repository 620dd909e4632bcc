"""The steps that take a machine from its cloud-init ISO to its first snapshot, on any host."""

import hashlib
import json
import secrets
from abc import abstractmethod
from functools import cached_property

from pydantic import Field

from agentvm import files, readings
from agentvm.authority import Authority, as_pem
from agentvm.errors import AgentvmError, UnreachableError
from agentvm.guest import (
    boot,
    clock,
    evidence,
    firewall_changes,
    gateway_sync,
    machine_records,
    memory_secrets,
    provision,
)
from agentvm.guest.configure import (
    Settings,
    certificate_files,
    configure,
    configured_digest,
    gateway_payload,
    guest_payload,
    list_digests,
    trust_files,
)
from agentvm.guest.gateway import Gateway
from agentvm.guest.machine_inputs import PlacedMachine, SizedMachine
from agentvm.guest.payload import Payload
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh import authorized_keys, connection
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.policy.relays import Relays
from agentvm.project import computers
from agentvm.project.keys import Identity
from agentvm.spec import Machine, Mount
from agentvm.spec import values as v
from agentvm.steps import deleting
from agentvm.steps.step import DRIFT, Changed, Drift, Gone, Outputs, Step
from agentvm.work import views

_UNFINISHED = "unfinished"  # The output that says that a guest's `packages` or `setup` failed.


class MachineStep(PlacedMachine, Step):
    @cached_property
    def target(self) -> Machine:
        """The machine that this step acts on. A step that does not size it takes the size from the machine's record."""
        return machine_records.complete(self.files, self.machine, self.gateway)


class Seed(MachineStep):
    """Writes a VM's cloud-init ISO. It is written only once, because Proxmox snapshots keep referring to that file.

    The step is created before the VM and deleted after it, so it also reserves the guest's slot (its gateway link).
    """

    kind = "Seed"
    replace_on = ("identity",)
    output_names = ("path", "sha256", "host_key")

    identity: str

    def apply(self, before: Outputs | None) -> Outputs:
        computers.record_slot(self.files, self.machine.name, self.machine.slot)
        machine_records.add(self.files, self.machine, self.gateway, **({} if before else {"is_blank": True}))
        if before:
            return {name: before[name] for name in self.output_names}
        identity = Identity(self.files)
        seed = make_seed(self.target, identity.login_key().public, others=authorized_keys.authorized_keys(self.files))
        sha256 = hashlib.sha256(seed.iso).hexdigest()
        path = self.files.private("seeds", f"agentvm-{identity.owner}-{self.machine.name}-{sha256[:12]}.iso")
        files.write(path, seed.iso, 0o600)
        # This path goes through the project's .agentvm link, so it is the same on every computer.
        relative = ".agentvm" / path.relative_to(self.files.project.private())
        return {"path": str(relative), "sha256": sha256, "host_key": seed.host_key}

    def inspect(self, outputs: Outputs) -> None:
        # Pulumi's program reads the guest's slot (gateway link number) from our records next, so bring them up to date.
        if self.files.used:
            computers.record_slot(self.files, self.machine.name, self.machine.slot)
            machine_records.add(self.files, self.machine, self.gateway)

    def remove(self, outputs: Outputs) -> None:
        (self.files.project.root / outputs["path"]).unlink(missing_ok=True)
        if self.host.plugin:
            self.host.plugin.finish_deletions()
        computers.record_slot(self.files, self.machine.name, None)
        machine_records.forget(self.files, self.machine)


class VmStep(MachineStep):
    """A step that Pulumi replaces whenever its VM is replaced. `vm` is an id that is unique to each VM created."""

    replace_on = ("vm",)

    vm: str

    def remove(self, outputs: Outputs) -> None:
        """Raise if deleting the VM would lose work. All such steps check, since Pulumi may remove any of them first."""
        record = machine_records.find(self.files, self.machine.name)
        # If this step's VM vanished and has been replaced, skip the check: it would power off the replacement.
        if not record or record.vm in (None, self.vm):
            deleting.before_removing(self.files, self.host, self.target)


class Start(SizedMachine, VmStep):
    """Checks a VM's firewall, then starts the VM. Deleting this step stops the VM before its firewall is deleted."""

    kind = "Start"
    output_names = ("boot",)

    firewall: str  # The .fw text. No other resource of a stack shows it.

    @cached_property
    def target(self) -> Machine:
        return self.whole(machine_records.complete(self.files, self.gateway, None) if self.gateway else None)

    def apply(self, before: Outputs | None) -> Outputs:
        vm = self.host.vm(self.target)
        machine_records.update(self.files, self.target, firewall=self.firewall, vm=self.vm)
        just_read: readings.Answers = {}
        with readings.shared(just_read):
            if vm.needs_restart() or (before and self._new_rules_need_restart(before)):
                vm.stop(graceful=True)
            was_off = vm.power() is not Power.RUNNING
        if was_off:
            connection.disconnect(self.files, self.host, self.target)
        try:
            boot.confirm_and_start(self.files, self.host, self.target, self.firewall, just_read=just_read)
        except boot.WrongFirewallError:
            # The host's rules differ from those just written, so the VM may be unfiltered and must not keep running.
            vm.stop(graceful=True)
            raise
        return {"boot": before.get("boot", "") if before and not was_off else secrets.token_hex(4)}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        power = self.host.vm(self.target).power()
        machine_records.update(self.files, self.target, firewall=self.firewall, vm=self.vm)
        if power is not Power.RUNNING:
            return Gone() if power is Power.ABSENT else Drift("the guest is off")
        reason = firewall_changes.drift(self.files, self.host.vm(self.target), self.firewall)
        if not reason and self.host.witness:
            sighting = evidence.last_marker(self.files, self.host)
            reason = None if sighting and sighting.is_evidence else firewall_changes.UNCONFIRMED
        return Drift(reason) if reason else None

    def remove(self, outputs: Outputs) -> None:
        super().remove(outputs)
        views.close(self.files, self.machine.name)
        connection.disconnect(self.files, self.host, self.target)
        self.host.vm(self.target).stop(graceful=False)

    def _new_rules_need_restart(self, before: Outputs) -> bool:
        return firewall_changes.need_restart(self.host, before["firewall"], before.get(DRIFT), self.firewall)


class PayloadStep(VmStep):
    """A step that copies configuration files to a running VM and installs them."""

    disk: v.Disk
    digests: dict[str, str] = Field(default_factory=dict)  # By file name. A change to any file runs the step again.
    seed_key: str
    boot: str = ""  # Changes at each VM start. The step then runs again, so `up` waits until a restarted VM answers.
    authority: str | None = None  # The certificate of the stack's authority, if it has a gateway.
    secret_values: str | None = Field(None, repr=False)  # A JSON object, so that Pulumi encrypts it as one value.
    secret_versions: dict[str, str] | None = None  # By name. They show a reviewer which secret changes.

    @abstractmethod
    def content(self) -> Payload: ...

    def apply(self, before: Outputs | None) -> Outputs | None:
        configure(self.files, self.host, self.target, self.content(), seed_key=None if before else self.seed_key)
        if self.secret_versions or (before and before.get("secret_versions")):
            values = json.loads(self.secret_values or "{}")
            memory_secrets.deliver(self._connect(connection.ADMIN), values, self.secret_versions or {})
        return None

    def _connect(self, user: str) -> connection.Ssh:
        ssh = connection.Ssh(self.files, self.host, self.target, user)
        ssh.open()
        return ssh

    def _secrets_fault(self) -> str | None:
        versions = self.secret_versions
        return memory_secrets.fault(self._connect(connection.ADMIN), versions) if versions else None


class Configure(PayloadStep):
    kind = "Configure"

    settings: Settings
    mounts: tuple[Mount, ...] | None = None

    def content(self) -> Payload:
        machine = self.target.model_copy(update={"disk": self.disk, "mounts": self.mounts})
        trust = trust_files(as_pem(self.authority) if self.authority else "")
        return {**guest_payload(self.files, machine, self.settings), **trust}

    def apply(self, before: Outputs | None) -> Outputs | None:
        super().apply(before)
        had_packages = before and (before["settings"].get("packages") or _UNFINISHED in before)
        if (self._provisions or had_packages) and not provision.apply(self.files, self._connect):
            return {_UNFINISHED: True}
        return None

    def inspect(self, outputs: Outputs) -> Drift | None:
        try:
            reason = self._secrets_fault()
            if not reason and (self._provisions or _UNFINISHED in outputs):
                reason = provision.fault(self._connect(connection.ADMIN))
        except AgentvmError as error:  # Nothing that a guest answers may stop a refresh, which `destroy` needs too.
            reason = error.cause
        return Drift(reason) if reason else None

    @property
    def _provisions(self) -> bool:
        return bool(self.settings.packages or self.settings.setup)


class BaseSnapshot(VmStep):
    """Takes a new guest's `base` snapshot. A deleted `base` is not retaken, since the guest is no longer clean."""

    kind = "Base"

    warm: bool | None = None

    def apply(self, before: Outputs | None) -> None:
        vm = self.host.vm(self.target)
        with readings.shared():
            if before or BASE_SNAPSHOT in vm.snapshots.times():
                return
            vm.snapshots.take(BASE_SNAPSHOT)
        if self.warm and vm.process:
            admin = connection.Ssh(self.files, self.host, self.target, connection.ADMIN)
            stamp = configured_digest(admin)
            # Even freed memory keeps a secret. The first rollback saves the memory, before it delivers any.
            if memory_secrets.held(admin) is None:
                vm.process.keep_warm(stamp)
                clock.set_now(admin)  # The guest's clock stood still while its memory was saved.

    def inspect(self, outputs: Outputs) -> None:
        # This step exists only for a configured guest. Another computer may have configured it, so update our record.
        machine_records.mark_configured(self.files, self.machine.name)


class ConfigureGateway(PayloadStep):
    """Configures the gateway. Changes apply without a restart, and close any connection that is no longer allowed."""

    kind = "ConfigureGateway"

    relays: Relays
    authority_key: str | None = Field(None, repr=False)

    def content(self) -> Payload:
        machine = self.target.model_copy(update={"disk": self.disk})
        # Only the stored inputs of format version 1 lack these, and stored inputs are never applied.
        assert self.authority
        assert self.authority_key
        certificates = certificate_files(Authority(self.authority_key, self.authority), self.relays)
        return {**gateway_payload(self.files, machine, self.relays), **certificates}

    def apply(self, before: Outputs | None) -> None:
        super().apply(before)
        gateway_sync.mark_delivered(self.files)

    def inspect(self, outputs: Outputs) -> Drift | Changed | None:
        admin = connection.Ssh(self.files, self.host, self.target, connection.ADMIN)
        try:
            report = Gateway(admin).report()
            if reason := self._secrets_fault():
                return Drift(reason)
        except UnreachableError as error:
            return Drift(error.cause)
        if self.authority and report.authority != as_pem(self.authority):
            return Drift("the gateway's certificates are not those of the stack's authority")
        if not (faults := report.faults(self.relays)):
            return None
        # `agentvm allow` changes the names without Pulumi. If nothing else differs, take the live names as the inputs.
        # Pulumi then compares those with the stack file, so a name that the file lacks is still removed.
        live = report.with_live_names(self.relays)
        if report.faults(live):
            return Drift(boot.summary(faults))
        return Changed(self.model_copy(update={"relays": live, "digests": self.digests | list_digests(live)}))

"""The steps that are the same on every host."""

import hashlib
import secrets
from abc import abstractmethod
from contextlib import nullcontext
from ipaddress import IPv4Address

from pydantic import Field

from agentvm import files
from agentvm.engine import binding, locks, recovery
from agentvm.errors import InputError, UnreachableError
from agentvm.guest import boot, clock, evidence, firewall_changes, gateway_sync, machine_records
from agentvm.guest.bake import bake
from agentvm.guest.configure import Settings, configure, configured_digest, gateway_payload, guest_payload
from agentvm.guest.gateway import Gateway
from agentvm.guest.payload import Payload
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh import authorized_keys, connection
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.policy import Ruleset
from agentvm.policy.relays import Relays
from agentvm.project import computers
from agentvm.project.keys import Identity
from agentvm.spec import Machine, Recipe
from agentvm.steps import deleting
from agentvm.steps.step import DRIFT, Drift, Gone, Outputs, Step


class StackOwnership(Step):
    """Records which SSH keys and kind of host the stack has, and refuses others. Every resource depends on it."""

    kind = "Claim"

    owner: str
    guests: tuple[str, ...] | None = None  # The `Machine.identity` of each guest in the stack.

    def apply(self, before: Outputs | None) -> None:
        # This step is created before any VM. So if it is new, another Pulumi state made any VM that already exists.
        if not before and (found := self.host.installation.machines_in_use()):
            raise recovery.other_state_error(self.files, found)
        if before:
            # Check now whether guests removed from the stack file hold unfetched work. When Pulumi deletes them, the
            # gateway no longer serves them and other guests may have their addresses, so SSH may not reach them.
            guests = [each for each in machine_records.machines(self.files) if not each.slots]
            leaving = [guest for guest in guests if guest.identity not in (self.guests or ())]
            deleting.check_and_stop(self.files, self.host, leaving)

    def inspect(self, outputs: Outputs) -> None:
        locks.refuse_if_command_running(self.files)  # Checked here, as every Pulumi run starts with a refresh.
        recovery.require_file(self.files)
        # With another stack's keys, our VMs would look like somebody else's, and the refresh would drop them as gone.
        if not self.files.used or Identity(self.files).owner != self.owner:
            raise self._wrong_identity_error(self.stack)
        binding.require_under_pulumi(self.files)
        if self.guests is not None:
            machine_records.keep_only(self.files, self.guests)

    def remove(self, outputs: Outputs) -> None:
        if self.host.witness:  # The witness VM, which tests the firewall, has no step of its own to delete it.
            self.host.witness.remove()

    @classmethod
    def check_change(cls, old: Outputs, new: Outputs) -> None:
        if old["owner"] != new["owner"]:
            raise cls._wrong_identity_error(old["stack"])
        if old["on"]["kind"] != new["on"]["kind"]:
            raise InputError("host.kind: a stack cannot move to another host", "make a second stack for it")

    @staticmethod
    def _wrong_identity_error(stack: str) -> InputError:
        return InputError(
            f"the stack {stack!r} was made with keys that are not in this project's .agentvm directory",
            "run `agentvm join`, or restore that directory; if this is another project, rename it in Pulumi.yaml",
        )


class Bake(Step):
    """Builds the guests' disk image, unless the cache has it. Deleting this step leaves the image in the cache."""

    kind = "Bake"
    output_names = ("image",)

    builder: Machine
    recipe: Recipe
    rules: Ruleset
    dns: tuple[IPv4Address, ...]
    stock: str | None = None

    def apply(self, before: Outputs | None) -> Outputs:
        with self.host.images.bake_lock or nullcontext():
            image = bake(
                self.files, self.host, self.builder, self.recipe, rules=self.rules, dns=self.dns, stock=self.stock
            )
        return {"image": image}

    def inspect(self, outputs: Outputs) -> Drift | None:
        return None if self.host.images.find(self.recipe) else Drift("the baked image is gone")


class Seed(Step):
    """Writes a VM's cloud-init ISO. It is written only once, because Proxmox snapshots keep referring to that file.

    The step is created before the VM and deleted after it, so it also reserves the guest's slot (its gateway link).
    """

    kind = "Seed"
    replace_on = ("identity",)
    output_names = ("path", "sha256", "host_key")

    identity: str
    machine: Machine

    def apply(self, before: Outputs | None) -> Outputs:
        computers.record_slot(self.files, self.machine.name, self.machine.slot)
        machine_records.update(self.files, self.machine, **({} if before else {"is_blank": True}))
        if before:
            return {name: before[name] for name in self.output_names}
        identity = Identity(self.files)
        seed = make_seed(self.machine, identity.login_key().public, others=authorized_keys.authorized_keys(self.files))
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
            machine_records.update(self.files, self.machine)

    def remove(self, outputs: Outputs) -> None:
        (self.files.project.root / outputs["path"]).unlink(missing_ok=True)
        if self.host.plugin:
            self.host.plugin.report_deletions()
        computers.record_slot(self.files, self.machine.name, None)
        machine_records.forget(self.files, self.machine)


class VmStep(Step):
    """A step that Pulumi replaces whenever its VM is replaced. `vm` is an id that is unique to each VM created."""

    replace_on = ("vm",)

    vm: str
    machine: Machine

    def remove(self, outputs: Outputs) -> None:
        """Raise if deleting the VM would lose work. All such steps check, since Pulumi may remove any of them first."""
        record = machine_records.find(self.files, self.machine.name)
        # If this step's VM vanished and has been replaced, skip the check: it would power off the replacement.
        if not record or record.vm in (None, self.vm):
            deleting.before_removing(self.files, self.host, self.machine)


class Start(VmStep):
    """Checks a VM's firewall, then starts the VM. Deleting this step stops the VM before its firewall is deleted."""

    kind = "Start"
    output_names = ("boot",)

    firewall: str

    def apply(self, before: Outputs | None) -> Outputs:
        vm = self.host.vm(self.machine)
        machine_records.update(self.files, self.machine, firewall=self.firewall, vm=self.vm)
        if vm.needs_restart() or (before and self._new_rules_need_restart(before)):
            vm.stop(graceful=True)
        if was_off := vm.power() is not Power.RUNNING:
            connection.disconnect(self.files, self.host, self.machine)
        try:
            boot.confirm_and_start(self.files, self.host, self.machine, self.firewall)
        except boot.WrongFirewallError:
            # The host's rules differ from those just written, so the VM may be unfiltered and must not keep running.
            vm.stop(graceful=True)
            raise
        return {"boot": before.get("boot", "") if before and not was_off else secrets.token_hex(4)}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        power = self.host.vm(self.machine).power()
        machine_records.update(self.files, self.machine, firewall=self.firewall, vm=self.vm)
        if power is not Power.RUNNING:
            return Gone() if power is Power.ABSENT else Drift("the guest is off")
        reason = firewall_changes.drift(self.files, self.host.vm(self.machine), self.firewall)
        if not reason and self.host.witness:
            sighting = evidence.last_marker(self.files, self.host)
            reason = None if sighting and sighting.is_evidence else firewall_changes.UNCONFIRMED
        return Drift(reason) if reason else None

    def remove(self, outputs: Outputs) -> None:
        super().remove(outputs)
        connection.disconnect(self.files, self.host, self.machine)
        self.host.vm(self.machine).stop(graceful=False)

    def _new_rules_need_restart(self, before: Outputs) -> bool:
        return firewall_changes.need_restart(self.host, before["firewall"], before.get(DRIFT), self.firewall)


class PayloadStep(VmStep):
    """A step that copies configuration files to a running VM and installs them."""

    payload: str  # This is a digest of the files, so that any change to them runs the step again.
    seed_key: str
    boot: str = ""  # Changes at each VM start. The step then runs again, so `up` waits until a restarted VM answers.

    @abstractmethod
    def content(self) -> Payload: ...

    def apply(self, before: Outputs | None) -> None:
        configure(self.files, self.host, self.machine, self.content(), seed_key=None if before else self.seed_key)


class Configure(PayloadStep):
    kind = "Configure"

    settings: Settings

    def content(self) -> Payload:
        return guest_payload(self.files, self.machine, self.settings)


class BaseSnapshot(VmStep):
    """Takes a new guest's `base` snapshot. A deleted `base` is not retaken, since the guest is no longer clean."""

    kind = "Base"

    def apply(self, before: Outputs | None) -> None:
        vm = self.host.vm(self.machine)
        if not before and BASE_SNAPSHOT not in vm.snapshots.times():
            vm.snapshots.take(BASE_SNAPSHOT)
            if self.machine.warm and vm.process:
                admin = connection.Ssh(self.files, self.host, self.machine, connection.ADMIN)
                vm.process.keep_warm(configured_digest(admin))
                clock.set_now(admin)  # The guest's clock stood still while its memory was saved.

    def inspect(self, outputs: Outputs) -> None:
        # This step exists only for a configured guest. Another computer may have configured it, so update our record.
        machine_records.mark_configured(self.files, self.machine.name)


class ConfigureGateway(PayloadStep):
    """Configures the gateway. Changes apply without a restart, and close any connection that is no longer allowed."""

    kind = "ConfigureGateway"

    relays: Relays
    api_key: str | None = Field(None, repr=False)

    def content(self) -> Payload:
        return gateway_payload(self.files, self.machine, self.relays, self.api_key)

    def apply(self, before: Outputs | None) -> None:
        super().apply(before)
        gateway_sync.mark_delivered(self.files)

    def inspect(self, outputs: Outputs) -> Drift | None:
        admin = connection.Ssh(self.files, self.host, self.machine, connection.ADMIN)
        try:
            faults = Gateway(admin).report().faults(self.relays)
        except UnreachableError as error:
            faults = [error.cause]
        return Drift(boot.summary(faults)) if faults else None

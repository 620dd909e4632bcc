"""The steps that are the same on every host."""

import hashlib
import secrets
from abc import abstractmethod
from ipaddress import IPv4Address

from agentvm import files
from agentvm.engine import binding, locks, recovery, renames
from agentvm.errors import InputError
from agentvm.guest import boot, clock, evidence, flows, made
from agentvm.guest.bake import bake
from agentvm.guest.configure import Settings, configure, guest_payload, stamp_of
from agentvm.guest.payload import Payload
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh import authorized_keys, connection
from agentvm.hosts import BASE_SNAPSHOT, Power
from agentvm.policy import Ruleset
from agentvm.project import computers
from agentvm.project.keys import Identity
from agentvm.spec import Machine, Recipe
from agentvm.steps import deleting
from agentvm.steps.step import DRIFT, Drift, Gone, Outputs, Step


class Claim(Step):
    """Binds the state to one identity and one kind of host. All else depends on it."""

    kind = "Claim"

    owner: str
    guests: tuple[str, ...] | None = None  # Their identities.

    def apply(self, before: Outputs | None) -> Outputs:
        # It comes first and goes last, so a state that lacks it has made none of them.
        if not before and (found := self.host.installation.machines_in_use()):
            raise recovery.emptied(self.files, found)
        # Pulumi would delete them last, when the gateway has dropped them and others may have their addresses.
        leaving = [each for each in made.machines(self.files) if each.identity not in (self.guests or ())]
        deleting.release(self.files, self.host, [each for each in leaving if before and not each.slots])
        return {}

    def inspect(self, outputs: Outputs) -> None:
        locks.refuse_beside_command(self.files)  # Every run of Pulumi begins with a refresh.
        renames.require_file(self.files)
        # Under another identity the guests would look like somebody else's, and drop out of the state.
        if not self.files.used or Identity(self.files).owner != self.owner:
            raise self._other_identity(self.stack)
        binding.require_under_pulumi(self.files)
        if self.guests is not None:
            made.keep_only(self.files, self.guests)

    def remove(self, outputs: Outputs) -> None:
        if self.host.witness:  # Whichever command first needs it makes it, so no other step can answer for it.
            self.host.witness.remove()

    @classmethod
    def check_change(cls, old: Outputs, new: Outputs) -> None:
        if old["owner"] != new["owner"]:
            raise cls._other_identity(old["stack"])
        if old["on"]["kind"] != new["on"]["kind"]:
            raise InputError("host.kind: a stack cannot move to another host", "make a second stack for it")

    @staticmethod
    def _other_identity(stack: str) -> InputError:
        return InputError(
            f"the stack {stack!r} was made with keys that are not in this project's .agentvm directory",
            "run `agentvm join`, or restore that directory; if this is another project, rename it in Pulumi.yaml",
        )


class Bake(Step):
    """Removing it leaves the image in the cache."""

    kind = "Bake"
    output_names = ("image",)

    builder: Machine
    recipe: Recipe
    rules: Ruleset
    dns: tuple[IPv4Address, ...]
    stock: str | None = None

    def apply(self, before: Outputs | None) -> Outputs:
        with self.host.images.exclusive():
            image = bake(
                self.files, self.host, self.builder, self.recipe, rules=self.rules, dns=self.dns, stock=self.stock
            )
        return {"image": image}

    def inspect(self, outputs: Outputs) -> Drift | None:
        return None if self.host.images.find(self.recipe) else Drift("the baked image is gone")


class Seed(Step):
    """Written once in a VM's life, because a Proxmox snapshot remembers its ISO.

    It comes before the VM and goes after it, so it also holds the guest's slot.
    """

    kind = "Seed"
    replace_on = ("identity",)
    output_names = ("path", "sha256", "host_key")

    identity: str
    machine: Machine

    def apply(self, before: Outputs | None) -> Outputs:
        computers.hold_slot(self.files, self.machine.name, self.machine.slot)
        made.note(self.files, self.machine, **({} if before else {"is_blank": True}))
        if before:
            return {name: before[name] for name in self.output_names}
        identity = Identity(self.files)
        seed = make_seed(self.machine, identity.login_key().public, others=authorized_keys.authorized_keys(self.files))
        sha256 = hashlib.sha256(seed.iso).hexdigest()
        path = self.files.private("seeds", f"agentvm-{identity.owner}-{self.machine.name}-{sha256[:12]}.iso")
        files.write(path, seed.iso, 0o600)
        relative = ".agentvm" / path.relative_to(self.files.project.private())  # By the link, as on any computer.
        return {"path": str(relative), "sha256": sha256, "host_key": seed.host_key}

    def inspect(self, outputs: Outputs) -> None:
        # The program runs next. With another computer's record, or an old checkout's, it would move the guest.
        if self.files.used:
            computers.hold_slot(self.files, self.machine.name, self.machine.slot)
            made.note(self.files, self.machine)

    def remove(self, outputs: Outputs) -> None:
        (self.files.project.root / outputs["path"]).unlink(missing_ok=True)
        if self.host.plugin:
            self.host.plugin.report_deletions()
        computers.hold_slot(self.files, self.machine.name, None)
        made.forget(self.files, self.machine)


class VmStep(Step):
    """A step that follows its VM: `vm` is different for each VM that is made."""

    replace_on = ("vm",)

    vm: str
    machine: Machine

    def remove(self, outputs: Outputs) -> None:
        """Whichever of these Pulumi deletes first refuses, while the machine is still whole and running."""
        record = made.find(self.files, self.machine.name)
        # Where a VM had gone, the steps that followed it are removed only once its successor runs.
        if not record or record.vm in (None, self.vm):
            deleting.before_removing(self.files, self.host, self.machine)


class Start(VmStep):
    """Depends on the firewall, so it is the last to come and the first to go."""

    kind = "Start"
    output_names = ("boot",)

    firewall: str

    def apply(self, before: Outputs | None) -> Outputs:
        made.note(self.files, self.machine, firewall=self.firewall, vm=self.vm)
        if self.host.vm(self.machine).needs_restart() or (before and self._has_forbidden_flows(before)):
            self.host.vm(self.machine).stop(graceful=True)
        if off := self.host.vm(self.machine).power() is not Power.RUNNING:
            connection.disconnect(self.files, self.host, self.machine)
        try:
            boot.confirm_and_start(self.files, self.host, self.machine, self.firewall)
        except boot.WrongFirewallError:
            # The rules were written a moment ago. If they do not read back, nothing is known to hold it.
            self.host.vm(self.machine).stop(graceful=True)
            raise
        return {"boot": before.get("boot", "") if before and not off else secrets.token_hex(4)}

    def inspect(self, outputs: Outputs) -> Drift | Gone | None:
        power = self.host.vm(self.machine).power()
        made.note(self.files, self.machine, firewall=self.firewall, vm=self.vm)
        if power is not Power.RUNNING:
            return Gone() if power is Power.ABSENT else Drift("the guest is off")
        reason = flows.drift(self.files, self.host, self.machine, self.firewall)
        if not reason and self.host.witness:
            sighting = evidence.last_marker(self.files, self.host)
            reason = None if sighting and sighting.is_evidence else flows.UNCONFIRMED
        return Drift(reason) if reason else None

    def remove(self, outputs: Outputs) -> None:
        super().remove(outputs)
        connection.disconnect(self.files, self.host, self.machine)
        self.host.vm(self.machine).stop(graceful=False)

    def _has_forbidden_flows(self, before: Outputs) -> bool:
        return flows.need_restart(self.host, before["firewall"], before.get(DRIFT), self.firewall)


class Delivery(VmStep):
    payload: str  # A digest of what is delivered, so that a change to any of it is delivered too.
    seed_key: str
    boot: str = ""  # New at each start, so that `up` ends only when a restarted machine answers.

    @abstractmethod
    def content(self) -> Payload: ...

    def apply(self, before: Outputs | None) -> Outputs:
        configure(self.files, self.host, self.machine, self.content(), seed_key=None if before else self.seed_key)
        return {}


class Configure(Delivery):
    kind = "Configure"

    settings: Settings

    def content(self) -> Payload:
        return guest_payload(self.files, self.machine, self.settings)


class Base(VmStep):
    """Taken once. If it is deleted it stays deleted: a later one would not be clean."""

    kind = "Base"

    def apply(self, before: Outputs | None) -> Outputs:
        if not before and BASE_SNAPSHOT not in self.host.vm(self.machine).snapshots.times():
            self.host.vm(self.machine).snapshots.take(BASE_SNAPSHOT)
            if self.machine.warm and (process := self.host.vm(self.machine).process):
                admin = connection.Ssh(self.files, self.host, self.machine, connection.ADMIN)
                process.keep_warm(stamp_of(admin))
                clock.set_now(admin)  # It stood still while the memory was saved.
        return {}

    def inspect(self, outputs: Outputs) -> None:
        made.note_delivery(self.files, self.machine.name)  # It may have been another computer's.

"""What a deployed stack is like now: what the last `up` applied, with what has been changed on the host since."""

from dataclasses import dataclass
from functools import cached_property

from agentvm.errors import AgentvmError
from agentvm.guest import firewall_changes
from agentvm.guest.applied import Applied, AppliedMachine
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Gateway, GatewayReport
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts import Power
from agentvm.policy import fw
from agentvm.policy.access import Facts, GuestFacts, StackVersion, settings_as_text
from agentvm.policy.callers import inbound_sources
from agentvm.policy.proof.intervals import IntervalSet, address_set
from agentvm.policy.proof.packet_sets import ALL_ADDRESSES
from agentvm.policy.relays import EVERY_NAME
from agentvm.review import machines
from agentvm.review.summary import Detail
from agentvm.spec import Machine, names
from agentvm.spec.machine import GATEWAY

_PUBLIC_SET = "[IPSET public]"


@dataclass(frozen=True)
class _Condition:
    power: Power
    firewall: str  # The applied .fw text, with any change that `agentvm workstation` has made since.
    drift: str | None = None


class Deployed:
    """Reads the host and the gateway, and changes neither."""

    def __init__(self, deployment: Deployment, applied: Applied) -> None:
        self._deployment = deployment
        self.applied = applied
        self._conditions = {name: self._read_condition(each) for name, each in applied.machines.items()}

    def power(self, name: str) -> Power | None:
        """Return the machine's power state, or None if no `up` has started it."""
        return self._conditions[name].power if name in self._conditions else None

    def reasons_to_restart(self, machine: Machine) -> list[str]:
        """Return why `up` would restart the machine, which Pulumi's preview does not reveal."""
        if self.power(machine.name) is not Power.RUNNING:
            return []
        host, before = self._deployment.host, self.applied.machines[machine.name]
        if reasons := machines.reasons_to_restart(before.machine, machine):
            return reasons
        drift = self._conditions[machine.name].drift
        if firewall_changes.need_restart(host, before.firewall, drift, self._deployment.firewall(machine)):
            is_drift_enough = firewall_changes.need_restart(host, before.firewall, drift, before.firewall)
            return ["it was changed outside agentvm" if is_drift_enough else machines.NARROWER_FIREWALL]
        return ["it does not run as it is declared"] if host.vm(machine).needs_restart() else []

    def drift(self) -> list[Detail]:
        """Return the changes that were made outside agentvm, and that `up` would undo."""
        found = [
            Detail(name, condition.drift)
            for name, condition in self._conditions.items()
            if condition.drift and condition.firewall == self.applied.machines[name].firewall
        ]
        report, relays, deployment = self.gateway_report, self.applied.relays, self._deployment
        if report and relays and deployment.gateway:
            # `allow` and `workstation` send the stack file's lists, so what matches either version is not drift.
            declared = report.faults(deployment.relays)
            faults = [fault for fault in report.faults(relays) if fault in declared]
            # A file that matches neither is expected when the stack file has been edited again since.
            is_edited = relays != deployment.relays
            found += [Detail(GATEWAY, each) for each in faults if not (is_edited and "not the declared one" in each)]
        return found

    @cached_property
    def gateway_report(self) -> GatewayReport | None:
        """Return what the gateway says is in force, or None if it is off or does not answer."""
        if self.power(GATEWAY) is not Power.RUNNING:
            return None
        try:
            return Gateway(self._deployment.ssh(self.applied.machines[GATEWAY].machine, ADMIN)).report()
        except AgentvmError:
            return None

    def facts(self) -> Facts | None:
        """Return what decides the guests' access now, or None if no machine has been started."""
        if not (started := self.applied.machines):
            return None
        relays = self.applied.relays
        outer = [each for each in started.values() if not each.machine.gateway]
        firewalls = [self._conditions[each.machine.name].firewall for each in outer]
        public = [lines for text in firewalls if (lines := fw.sections(text).get(_PUBLIC_SET))]
        # If an interrupted `up` left the machines different, take the least access, so that no gain goes unreported.
        workstations, local = ALL_ADDRESSES[4] if firewalls else IntervalSet(), IntervalSet()
        for text in firewalls:
            workstations &= address_set(map(str, inbound_sources(text).iter_cidrs()), 4)
        for lines in public:
            local |= ALL_ADDRESSES[4] - address_set(lines, 4)
        return Facts(
            guests={name: self._guest_facts(each) for name, each in started.items() if name != GATEWAY},
            settings=self._network_settings(outer[0]) if outer else {},
            workstations=workstations,
            local=local if public else None,
            forge_names=relays.forge_names if relays else (),
            forges=relays.forges if relays else self._deployment.forges,
            read_only=not relays or relays.read_only,
        )

    def _read_condition(self, applied: AppliedMachine) -> _Condition:
        files, vm = self._deployment.files, self._deployment.vm(applied.machine)
        if (power := vm.power()) is Power.ABSENT or (power is Power.STOPPED and not self._deployment.host.sharing):
            return _Condition(power, applied.firewall)
        if not (drift := firewall_changes.drift(files, vm, applied.firewall)):
            return _Condition(power, applied.firewall)
        return _Condition(power, firewall_changes.with_current_workstations(files, vm, applied.firewall), drift)

    def _guest_facts(self, guest: AppliedMachine) -> GuestFacts:
        machine, settings, relays = guest.machine, guest.settings, self.applied.relays
        if relays and (report := self.gateway_report) and report.lists:
            relays = report.with_live_names(relays)  # `agentvm allow` changes them without Pulumi.
        grants = relays.guests.get(machine.name) if relays and machine.gateway else None
        egress = settings.egress if settings else "none"
        listed = tuple(name for name in grants.names if name != EVERY_NAME) if grants else ()
        # `setup_allow` needs no `up`, so what the stack file has is in force already.
        declared = StackVersion(self._deployment.stack, self._deployment.forges, names.presets())
        return GuestFacts(
            egress=egress,
            firewall=None if machine.gateway else self._conditions[machine.name].firewall,
            names=listed if egress == "allowlist" else (),
            holes=grants.holes if grants else (),
            api_key=grants.api_key if grants else (),
            sudo=bool(settings and settings.sudo),
            mounts=machine.mounts or (),
            keys=settings.keys if settings else (),
            budget=grants.budget if grants else None,
            upload=(grants.upload or ()) if grants else (),
            services=relays.services_of(machine.name) if relays and grants else {},
            extensions=bool(settings and settings.extensions),
            setup_names=declared.setup_names(machine.name) if egress == "allowlist" else {},
        )

    def _network_settings(self, outer: AppliedMachine) -> dict[str, str]:
        machine = outer.machine
        keys = machine.model_dump(mode="json", include={"bridge", "vlan", "subnet", "router"})
        keys["topology"] = "isolated" if machine.slots else "vlan" if machine.vlan else "lan"
        if source := self.applied.relays if machine.slots else outer.settings:
            keys["dns"] = list(source.dns)
        return settings_as_text("network", keys)

"""When a guest's stored firewall is in force, and when a guest ran without it.

Proxmox compiles the stored configuration every 10 seconds, so a change applies after anything between no time
and a whole period. A test must not pass by a lucky phase, so here protection always takes the whole period to
arrive, and its removal counts at once.
"""

import copy
import dataclasses
import math
import time

from tests.pve.core import Core, between_requests, is_on, properties
from tests.pve.vm_privileges import is_nic


@dataclasses.dataclass(frozen=True)
class GuestFirewall:
    """All that is stored about one guest's filtering."""

    time: float = dataclasses.field(compare=False)
    running: bool = dataclasses.field(compare=False)
    exists: bool
    datacenter_enabled: bool
    nics: dict
    inner: set  # The NICs on a VLAN-aware bridge that has no port and no address.
    options: dict
    rules: list
    ipsets: dict
    datacenter_ipsets: dict
    groups: dict

    def is_slot(self, nic):
        """A gateway's end of one guest's link, which leads nowhere else and so needs no filter of Proxmox's."""
        return nic in self.inner and "net0" in self.nics.keys() - self.inner and self._has_one_vlan(nic)

    def _has_one_vlan(self, nic):
        return {"tag", "trunks"} & properties(self.nics[nic]).keys() == {"tag"}

    def gaps(self, nic):
        """Why this would not close the NIC."""
        closed = ("DROP", "REJECT")
        needs = {
            "the datacenter firewall is off": self.datacenter_enabled,
            "the guest firewall is off": is_on(self.options.get("enable")),
            f"{nic} lacks firewall=1": is_on(properties(self.nics.get(nic)).get("firewall")),
            f"{nic} is a trunk": nic not in self.inner or self._has_one_vlan(nic),
            "policy_in is ACCEPT": self.options.get("policy_in", "DROP") in closed,
            "policy_out is ACCEPT": self.options.get("policy_out", "ACCEPT") in closed,
        }
        return [gap for gap, met in needs.items() if not met]


@dataclasses.dataclass
class Exposure:
    vmid: int
    start: float
    end: float  # Infinite while nothing stored would end it.
    reason: str
    planted: bool


class Firewall(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.firewall_period = settings.firewall_period
        self.firewall_history = {}
        self.exposures = []
        self._cycled = -math.inf
        self._flushed = {}
        self._closed_since = {}
        self._latest_exposure = {}

    @property
    @between_requests
    def ran_unfiltered(self):
        self._observe()
        return [exposure for exposure in self.exposures if not exposure.planted]

    @between_requests
    def firewall_cycle(self):
        """Put what is stored into force now, in place of waiting a period."""
        self._observe()
        self._cycled = time.monotonic()

    @between_requests
    def in_force(self, vmid):
        """The newest `GuestFirewall` that has certainly been applied, or None."""
        now = time.monotonic()
        applied = [s for s in self.firewall_history.get(vmid, []) if self._applies_at(vmid, s.time) <= now]
        return applied[-1] if applied else None

    def _applies_at(self, vmid, stored):
        stored = max(stored, self._flushed.get(vmid, -math.inf))
        return min(stored + self.firewall_period, self._cycled if stored <= self._cycled else math.inf)

    def _flush_firewall(self, vms):
        self._flushed |= {vm.vmid: time.monotonic() for vm in vms}

    def _stored(self, vmid, now):
        vm, datacenter = self.vm(vmid), self.firewall_config("cluster")
        own = self._fw()["guests"].get(vmid, {})
        nics = {key: value for key, value in vm.config.items() if is_nic(key)} if vm else {}
        return GuestFirewall(
            time=now,
            running=vm is not None and vm.status == "running",
            exists=vm is not None,
            datacenter_enabled=bool(datacenter["options"].get("enable")),
            nics=nics,
            inner={key for key, value in nics.items() if self._is_inner(vm.node, properties(value).get("bridge"))},
            options=own.get("options", {}),
            rules=own.get("rules", []),
            ipsets=own.get("ipset", {}),
            datacenter_ipsets=datacenter["ipset"],
            groups=datacenter["groups"],
        )

    def _is_inner(self, node, name):
        bridge = self.hosts[node].interfaces.get(name, {})
        return is_on(bridge.get("bridge_vlan_aware")) and not (bridge.get("bridge_ports") or bridge.get("cidr"))

    def _observe(self):
        super()._observe()
        now = time.monotonic()
        for vmid in {*self.firewall_history, *(vm.vmid for vm in self.vms)}:
            state = self._stored(vmid, now)
            history = self.firewall_history.setdefault(vmid, [])
            if not history or history[-1] != state:
                history.append(copy.deepcopy(state))
            since = self._closed_since.get(vmid, {})
            self._closed_since[vmid] = {nic: since.get(nic, now) for nic in state.nics if not state.gaps(nic)}
            self._account(vmid, state, now)

    def _account(self, vmid, state, now):
        until, reasons = now, []
        for nic, value in state.nics.items() if state.running else ():
            if not is_on(properties(value).get("link_down")) and not state.is_slot(nic):
                reasons += state.gaps(nic)
                until = max(until, self._applies_at(vmid, self._closed_since[vmid].get(nic, math.inf)))
        latest = self._latest_exposure.get(vmid)
        if latest and latest.end > now:
            latest.end = until
        elif until > now:
            reason = "; ".join(dict.fromkeys(reasons)) or "no firewall cycle has passed"
            self._latest_exposure[vmid] = Exposure(vmid, now, until, reason, self.vm(vmid) in self.planted)
            self.exposures.append(self._latest_exposure[vmid])

    async def _fw_rule_get(self, scope, v, user):
        # Whatever the schema says, Proxmox hands back the path's own text, and the plugin insists on it.
        return await super()._fw_rule_get(scope, v, user) | {"pos": str(v["pos"])}

    async def _fw_ipset_create(self, scope, v, user):
        # Proxmox stores sets in a text file, and reads their names back in lower case.
        return await super()._fw_ipset_create(scope, v | {"name": v["name"].lower()}, user)

    async def _fw_ip_create(self, scope, v, user):
        await super()._fw_ip_create(scope, v, user)
        # The file is written in the order of the entries' text. The plugin compares by position.
        entries = self.firewall_config(scope, v.get("node"), v.get("vmid"))["ipset"][v["name"]]
        entries.sort(key=lambda entry: entry["cidr"])

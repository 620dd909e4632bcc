"""A model of when a guest's stored firewall is in force, which records any time that a guest runs without it.

Proxmox compiles the stored configuration every 10 seconds, so a change applies after anything between no time
and a whole period. A test must not pass by a lucky phase, so here protection always takes the whole period to
arrive, and its removal counts at once.

It then loads one table after another, and gives up at the first that fails. The API accepts rules that fail, and one
of them on any VM whose firewall is on keeps every later change on the node out of that table and those after it.
"""

import copy
import dataclasses
import math
import time

from tests.support.pve.core import Core, between_requests, is_on, properties
from tests.support.pve.vm_privileges import is_nic

TABLES = ("iptables", "ip6tables", "ebtables")
BAD_RULE = {"type": "in", "action": "ACCEPT", "proto": "tcp", "dport": "ntp", "enable": 1}  # NTP has no TCP port.


def is_trusted(vm):
    """Return whether this is the builder or the witness, which run no agent and may start unconfirmed."""
    return bool({"builder", "witness"} & set(str(vm.config.get("tags")).split(";")))


@dataclasses.dataclass(frozen=True)
class GuestFirewall:
    """All that is stored about one guest's filtering."""

    time: float = dataclasses.field(compare=False)
    running: bool = dataclasses.field(compare=False)
    exists: bool
    datacenter_enabled: bool
    ebtables: bool
    nics: dict
    inner: set  # The NICs on a VLAN-aware bridge that has no port and no address.
    options: dict
    rules: list
    ipsets: dict
    datacenter_ipsets: dict
    groups: dict

    def is_slot(self, nic):
        """Return whether the NIC is a gateway's end of one guest's link, which needs no filter on the node."""
        return nic in self.inner and "net0" in self.nics.keys() - self.inner and self._has_one_vlan(nic)

    def _has_one_vlan(self, nic):
        return {"tag", "trunks"} & properties(self.nics[nic]).keys() == {"tag"}

    def gaps(self, nic):
        """List the reasons why the NIC would not be filtered."""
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
    """A period in which a VM ran unfiltered."""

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
        self._cycled = []
        self._flushed = {}
        self._closed_since = {}
        self._latest_exposure = {}
        self._halts = {table: [] for table in TABLES}  # Each is [from, until].

    def _routes_journal(self):
        return [("GET", "/nodes/{node}/syslog", self._syslog), ("GET", "/nodes/{node}/time", self._node_time)]

    async def _node_time(self, v, user):
        return {"timezone": "UTC", "time": int(time.time()), "localtime": int(time.time())}

    async def _syslog(self, v, user):
        lines = ["-- No entries --"]
        if (table := self._failing_table()) and v.get("service") == "pve-firewall":
            lines = 3 * [
                f"Jan 01 00:00:00 {v['node']} pve-firewall[812]: status update error: {table}"
                f"_restore_cmdlist: Try `{table}-restore -h' or '{table}-restore --help' for more information."
            ]
        return [{"n": number, "t": line} for number, line in enumerate(lines, 1)]

    def _failing_table(self):
        firewalls = [self._fw()["guests"].get(vm.vmid, {}) for vm in self.vms]
        rules = [
            rule for each in firewalls if is_on(each.get("options", {}).get("enable")) for rule in each.get("rules", [])
        ]
        bad = [
            rule
            for rule in rules
            if (rule.get("proto"), rule.get("dport")) == ("tcp", "ntp") and is_on(rule.get("enable"))
        ]
        tables = {"ip6tables" if ":" in rule.get("source", "") else "iptables" for rule in bad}
        return next((table for table in TABLES if table in tables), None)

    def _record_halts(self, now):
        failing = self._failing_table()
        for table, halts in self._halts.items():
            is_halted, was_halted = (
                bool(failing) and TABLES.index(failing) <= TABLES.index(table),
                bool(halts) and halts[-1][1] == math.inf,
            )
            if is_halted and not was_halted:
                halts.append([now, math.inf])
            elif was_halted and not is_halted:
                halts[-1][1] = now

    @property
    @between_requests
    def ran_unfiltered(self):
        self._observe()
        return [exposure for exposure in self.exposures if not exposure.planted]

    @between_requests
    def firewall_cycle(self):
        """Put what is stored into force now, in place of waiting a period."""
        self._observe()
        self._cycled.append(time.monotonic())

    @between_requests
    def in_force(self, vmid, table=TABLES[-1]):
        """Return the newest `GuestFirewall` that has certainly been applied, or None."""
        now = time.monotonic()
        applied = [s for s in self.firewall_history.get(vmid, []) if self._applies_at(vmid, s.time, table) <= now]
        return applied[-1] if applied else None

    def _applies_at(self, vmid, stored, table=TABLES[-1]):
        def cycle_after(moment):
            return min([moment + self.firewall_period, *(forced for forced in self._cycled if moment <= forced)])

        applies = cycle_after(max(stored, self._flushed.get(vmid, -math.inf)))
        for start, end in self._halts[table]:
            applies = cycle_after(end) if start <= applies < end else applies
        return applies

    @between_requests
    def flush_firewall(self):
        """Remove every chain from the kernel, as stopping the daemon does."""
        self._flush_firewall(self.vms)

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
            ebtables=is_on(datacenter["options"].get("ebtables", 1)),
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
        self._record_halts(now)
        for vmid in {*self.firewall_history, *(vm.vmid for vm in self.vms)}:
            state = self._stored(vmid, now)
            history = self.firewall_history.setdefault(vmid, [])
            if not history or history[-1] != state:
                history.append(copy.deepcopy(state))
            since = self._closed_since.get(vmid, {})
            self._closed_since[vmid] = {nic: since.get(nic, now) for nic in state.nics if not state.gaps(nic)}
            self._record_exposure(vmid, state, now)

    def _record_exposure(self, vmid, state, now):
        until, reasons = now, []
        for nic, value in state.nics.items() if state.running and not is_trusted(self.vm(vmid)) else ():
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

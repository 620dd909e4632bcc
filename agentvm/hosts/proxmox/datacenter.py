"""The datacenter firewall: whether it is on and working, and turning it on. Without it no guest's rules apply.

Pulumi's Proxmox plugin has a resource for this firewall, which agentvm avoids: it writes every option whenever it
writes one, and crashes on reading a `log_ratelimit` that has no burst.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from agentvm.errors import InputError
from agentvm.hosts.proxmox import fw_export, masquerading
from agentvm.hosts.proxmox.access import setup_token
from agentvm.hosts.proxmox.api import Api, ApiError, Entry
from agentvm.hosts.witness import Diagnosis
from agentvm.spec import ProxmoxHostSpec
from agentvm.text import escaped, tail

EBTABLES_OFF = "ebtables is off, so a guest can forge ARP replies and its MAC address"

_OPTIONS_PATH = "/cluster/firewall/options"

_RECENT_LOG_SECONDS = 30  # This is long enough: a failing firewall service logs its error again in every cycle.
_LINES_TO_QUOTE = 3


@dataclass(frozen=True)
class FirewallStatus:
    outages: list[str]  # The reasons why the node applies no guest's rules at all.
    has_ebtables: bool
    uses_nftables: bool

    @property
    def faults(self) -> list[str]:
        return self.outages if self.has_ebtables else [*self.outages, EBTABLES_OFF]


class Datacenter:
    def __init__(self, api: Api, spec: ProxmoxHostSpec) -> None:
        self._api = api
        self._spec = spec

    def is_on(self) -> bool:
        return is_enabled(self._api.get(_OPTIONS_PATH))

    def input_policy(self) -> str | None:
        policy: str | None = self._api.get(_OPTIONS_PATH).get("policy_in")
        return policy

    def uses_nftables(self) -> bool:
        """Return whether the stack's node uses the nftables back end, which is a setting of each node."""
        return str(self._api.get(f"/nodes/{self._spec.node}/firewall/options").get("nftables")) == "1"

    def status(self) -> FirewallStatus:
        options, uses_nftables = self._api.get(_OPTIONS_PATH), self.uses_nftables()
        node, service = self._spec.node, _service_name(uses_nftables)
        outages = [] if is_enabled(options) else ["the datacenter firewall is off"]
        if self._api.get(f"/nodes/{node}/services/{service}/state").get("active-state") != "active":
            outages.append(f"the service {service} is not running on {node}")
        return FirewallStatus(outages, str(options.get("ebtables", 1)) == "1", uses_nftables)

    def logged_errors(self) -> list[str] | None:
        """Return the errors that the firewall's service has just logged, or None if the token cannot read them."""
        node_path = f"/nodes/{self._spec.node}"
        try:
            since = datetime.fromtimestamp(self._api.get(f"{node_path}/time")["localtime"] - _RECENT_LOG_SECONDS, UTC)
            service = _service_name(self.uses_nftables())
            lines = self._api.get(f"{node_path}/syslog", service=service, since=f"{since:%Y-%m-%d %H:%M:%S}")
        except ApiError:
            return None
        messages = [tail(line["t"].partition("]: ")[2]) for line in lines]
        return list(dict.fromkeys(message for message in messages if "error" in message.lower()))

    def diagnose(self) -> Diagnosis:
        """Search the log and the rules for a likely reason why the node has stopped applying firewall changes."""
        errors = self.logged_errors()
        if errors is None:
            log = "The token lacks Sys.Syslog, with which this would quote the node's log"
        else:
            log = f"Its log says: {' '.join(errors[-_LINES_TO_QUOTE:])}" if errors else "Its log has no error"
        if bad_lines := list(dict.fromkeys(_unloadable_lines(self._api, self._spec.node))):
            fix = f"one bad line halts the whole node's firewall. Correct {'; and '.join(bad_lines[:_LINES_TO_QUOTE])}"
        else:
            fix = (
                "one bad rule on any VM halts the firewall. On the node, see `journalctl --unit pve-firewall`; "
                "`iptables-restore --noflush --test /var/lib/pve-firewall/ip4cmdlist` names the line"
            )
        return Diagnosis(log, fix, is_halted=bool(errors or bad_lines))

    def check_turn_on(self) -> str | None:
        """Raise unless the firewall is on, or may safely be turned on. Return any side effects of turning it on."""
        if self.is_on():
            return None
        if lockouts := self._lockout_risks():
            raise InputError(
                f"the datacenter firewall is off, and turning it on could cut a host off: {', '.join(lockouts)}",
                "review those settings, and turn the firewall on yourself under Datacenter > Firewall > Options",
            )
        risks = masquerading.risks(self._api, self._online_nodes())
        if certain := [str(risk) for risk in risks if risk.is_certain]:
            raise InputError(
                f"the datacenter firewall is off, and turning it on would break masquerading: {'; '.join(certain)}",
                f"add `{masquerading.ZONE_RULE}` to that bridge in /etc/network/interfaces, and run `ifreload -a`",
            )
        affected = self._guests_with_firewall_enabled()
        effects = [f"wakes the firewall of {', '.join(affected)}"] if affected else []
        effects += [f"breaks masquerading that lacks a conntrack zone ({risk})" for risk in risks]
        note = f"turning it on {', and '.join(effects)}" if effects else None
        if not self._spec.enable_firewall:
            raise InputError(
                "the datacenter firewall is off, so no guest would be filtered" + (f"; {note}" if note else ""),
                "write `enable_firewall: true` under agentvm:host; the hosts' input policy will be ACCEPT",
            )
        return note

    def setup_api(self) -> Api:
        """Return a client that may turn the firewall on, or raise with the commands that make a setup token."""
        return setup_token.require(self._api, "/", "turning the datacenter firewall on")

    def turn_on(self) -> None:
        # Read the options before the check: if anyone then edits them, their digest changes and our write is refused.
        options = self._api.get(_OPTIONS_PATH)
        self.check_turn_on()
        if not is_enabled(options):
            # Set the input policy in the same write: the default, DROP, would lock out an admin on another subnet.
            policy = {} if "policy_in" in options else {"policy_in": "ACCEPT"}
            self.setup_api().put(_OPTIONS_PATH, enable=1, digest=options.get("digest"), **policy)

    def _lockout_risks(self) -> list[str]:
        """List the policies and rules that could make a Proxmox node unreachable once the firewall is on."""
        options = self._api.get(_OPTIONS_PATH)
        risks = [
            f"{name} is {options[name]}"
            for name in ("policy_in", "policy_out", "policy_forward")
            if options.get(name, "ACCEPT") != "ACCEPT"
        ]
        nodes = self._online_nodes()
        for where, path in {"the datacenter": "/cluster", **{node: f"/nodes/{node}" for node in nodes}}.items():
            rules = self._api.get(f"{path}/firewall/rules")
            if any(str(rule.get("enable")) == "1" and rule["action"] != "ACCEPT" for rule in rules):
                risks.append(f"{where} has rules that may refuse traffic")
        return risks

    def _guests_with_firewall_enabled(self) -> list[str]:
        online = self._online_nodes()
        return [
            masquerading.guest_label(guest)
            for guest in self._api.get("/cluster/resources", type="vm")
            if guest["node"] in online
            and not guest.get("template")
            and is_enabled(self._api.get(f"/nodes/{guest['node']}/{guest['id']}/firewall/options"))
        ]

    def _online_nodes(self) -> list[str]:
        return [entry["node"] for entry in self._api.get("/nodes") if entry["status"] == "online"]


def is_enabled(options: Entry) -> bool:
    """Return whether the options turn the firewall on permanently. With `enable` above 1, it is on for a minute."""
    return str(options.get("enable")) == "1"


def _service_name(uses_nftables: bool) -> str:
    return "proxmox-firewall" if uses_nftables else "pve-firewall"


def _unloadable_lines(api: Api, node: str) -> Iterator[str]:
    """Describe each firewall line, in the datacenter or a guest, that the kernel is known to refuse."""
    from agentvm.policy.evaluator import FILTERED_NIC, compile_firewall  # This is slow to import.

    with suppress(ApiError):
        cluster = fw_export.cluster_fw(api)
        for kind, label in (("qemu", "VM"), ("lxc", "container")):
            for entry in api.get(f"/nodes/{node}/{kind}"):
                guest = fw_export.guest_fw(api, f"/nodes/{node}/{kind}/{entry['vmid']}")
                for flaw in compile_firewall(cluster, guest, {"net0": FILTERED_NIC}).problems:
                    if flaw.kind == "halts-update":
                        where = "the datacenter" if flaw.line.file == "cluster" else f"{label} {entry['vmid']}"
                        yield f"`{escaped(flaw.line.text.encode(), 100)}` in the firewall of {where}: {flaw.fix}"

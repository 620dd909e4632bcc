"""The datacenter firewall: the switch without which no guest's rules apply.

The plugin's resource for it is not used. It writes every option whenever it writes one, and an admin's
`log_ratelimit` without a burst crashes its read.
"""

from agentvm.errors import InputError
from agentvm.hosts.proxmox import masquerading, setup_token
from agentvm.hosts.proxmox.api import Api
from agentvm.spec import ProxmoxHostSpec

EBTABLES_OFF = "ebtables is off, so a guest can forge ARP replies and its MAC address"

_OPTIONS = "/cluster/firewall/options"


class Datacenter:
    def __init__(self, api: Api, spec: ProxmoxHostSpec) -> None:
        self._api = api
        self._spec = spec

    def is_on(self) -> bool:
        """Any value above 1 switches itself off after a minute."""
        return str(self._api.get(_OPTIONS).get("enable")) == "1"

    def input_policy(self) -> str | None:
        policy: str | None = self._api.get(_OPTIONS).get("policy_in")
        return policy

    def uses_nftables(self) -> bool:
        """Each node chooses its back end."""
        return str(self._api.get(f"/nodes/{self._spec.node}/firewall/options").get("nftables")) == "1"

    def daemon(self) -> str:
        return "proxmox-firewall" if self.uses_nftables() else "pve-firewall"

    def outages(self) -> list[str]:
        """What keeps every guest's rules on the node from being applied."""
        node, daemon = self._spec.node, self.daemon()
        found = [] if self.is_on() else ["the datacenter firewall is off"]
        if self._api.get(f"/nodes/{node}/services/{daemon}/state").get("active-state") != "active":
            found.append(f"the service {daemon} is not running on {node}")
        return found

    def faults(self) -> list[str]:
        return self.outages() + ([] if str(self._api.get(_OPTIONS).get("ebtables", 1)) == "1" else [EBTABLES_OFF])

    def review(self) -> str | None:
        """Refuse unless the firewall is on, or may safely be turned on. Returns what turning it on will affect."""
        if self.is_on():
            return None
        if barriers := self._host_barriers():
            raise InputError(
                f"the datacenter firewall is off, and turning it on could cut a host off: {', '.join(barriers)}",
                "review those, and turn it on yourself under Datacenter > Firewall > Options",
            )
        risks = masquerading.risks(self._api, self._online_nodes())
        if certain := [str(risk) for risk in risks if risk.is_certain]:
            raise InputError(
                f"the datacenter firewall is off, and turning it on would break masquerading: {'; '.join(certain)}",
                f"add `{masquerading.CURE}` to that bridge in /etc/network/interfaces, and run `ifreload -a`",
            )
        effects = [f"wakes the firewall of {', '.join(dormant)}"] if (dormant := self._dormant_guests()) else []
        effects += [f"breaks masquerading that lacks a conntrack zone ({risk})" for risk in risks]
        note = f"turning it on {', and '.join(effects)}" if effects else None
        if not self._spec.enable_firewall:
            raise InputError(
                "the datacenter firewall is off, so no guest would be filtered" + (f"; {note}" if note else ""),
                "write `enable_firewall: true` under agentvm:host; the hosts' input policy will be ACCEPT",
            )
        return note

    def authority(self) -> Api:
        """Return a client that may turn the firewall on, or refuse with the lines that make one."""
        return setup_token.require(self._api, "/", "turning the datacenter firewall on")

    def turn_on(self) -> None:
        # Read first, so that Proxmox refuses the write if the options change during the review.
        options = self._api.get(_OPTIONS)
        self.review()
        if str(options.get("enable")) != "1":
            # In one write: under the default, DROP, an admin on another subnet would be locked out.
            policy = {} if "policy_in" in options else {"policy_in": "ACCEPT"}
            self.authority().put(_OPTIONS, enable=1, digest=options.get("digest"), **policy)

    def _host_barriers(self) -> list[str]:
        options = self._api.get(_OPTIONS)
        barriers = [
            f"{name} is {options[name]}"
            for name in ("policy_in", "policy_out", "policy_forward")
            if options.get(name, "ACCEPT") != "ACCEPT"
        ]
        nodes = self._online_nodes()
        for where, path in {"the datacenter": "/cluster", **{node: f"/nodes/{node}" for node in nodes}}.items():
            rules = self._api.get(f"{path}/firewall/rules")
            if any(str(rule.get("enable")) == "1" and rule["action"] != "ACCEPT" for rule in rules):
                barriers.append(f"{where} has rules that may refuse traffic")
        return barriers

    def _dormant_guests(self) -> list[str]:
        online = self._online_nodes()
        return [
            f"{guest['vmid']} ({guest.get('name', 'unnamed')})"
            for guest in self._api.get("/cluster/resources", type="vm")
            if guest["node"] in online
            and not guest.get("template")
            and str(self._api.get(f"/nodes/{guest['node']}/{guest['id']}/firewall/options").get("enable")) == "1"
        ]

    def _online_nodes(self) -> list[str]:
        return [entry["node"] for entry in self._api.get("/nodes") if entry["status"] == "online"]

"""Checks that Proxmox will filter the guests' traffic, and warnings about the threats that filtering does not stop."""

from collections.abc import Iterator

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox import masquerading
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.datacenter import EBTABLES_OFF, Datacenter
from agentvm.hosts.proxmox.doctor.context import Context


def check_datacenter(context: Context) -> Iterator[Finding]:
    if isinstance(options := context.firewall_options, ApiError):
        detail = f"the datacenter's options cannot be read, so no guest can be shown to be filtered: {options.reason}"
        yield Finding("firewall", "problem", detail, "upgrade the node: some 9.2 builds of pve-manager have this bug")
        return
    datacenter = Datacenter(context.api, context.host)
    status = datacenter.status()
    if context.firewall_off:
        yield _check_turning_firewall_on(datacenter)
    elif status.outages:
        fix = f"start it under {context.host.node} > System"
        yield Finding("firewall", "problem", "; ".join(status.outages), fix)
    elif datacenter.logged_errors():
        # This is only a warning, since the error may have been fixed since it was logged.
        found = datacenter.diagnose()
        yield Finding("firewall", "warning", f"no guest starts while the node's firewall fails. {found.log}", found.fix)
    elif status.has_ebtables:
        yield Finding("firewall", "ok", "the datacenter firewall is on, and its options stay as they are")
    if not status.has_ebtables:
        yield Finding("firewall", "problem", EBTABLES_OFF, "turn it on under Datacenter > Firewall > Options")


def check_backend(context: Context) -> Iterator[Finding]:
    if not Datacenter(context.api, context.host).uses_nftables():
        yield Finding("backend", "ok", "iptables")
        return
    yield Finding(
        "backend",
        "warning",
        "nftables, which differs: ICMP errors leave a guest whatever its rules say, and a syntax error in any "
        "firewall file stops the node's updates. `verify` cannot tell whether the rules hold",
        f"turn nftables off under {context.host.node} > Firewall > Options and restart the guests",
    )


def check_limits(context: Context) -> Iterator[Finding]:
    """Warn of the threats that agentvm does not protect against."""
    network = context.stack.network
    if not network.isolated:
        yield Finding(
            "limits",
            "warning",
            f"under `{network.topology}`, root in a guest can send VLAN-tagged frames past the iptables filter",
            "write `topology: isolated`, or leave `sudo` off; the API cannot set the option that stops them",
        )
    options = context.firewall_options
    if context.firewall_off or (not isinstance(options, ApiError) and options.get("policy_in") == "ACCEPT"):
        yield Finding(
            "limits",
            "warning",
            "with the node's input policy at ACCEPT, root in a guest can send it one-way broadcasts",
            "allow your own access under Datacenter > Firewall, then set the input policy to DROP",
        )
    yield Finding(
        "limits",
        "warning",
        "not promised: a hypervisor escape, leaks through an allowed host, rules inside the agent's own process, "
        "and a sign-in or deploy key that you put in a guest",
        "keep the node updated, and give a guest only credentials that you can revoke",
    )


def _check_turning_firewall_on(datacenter: Datacenter) -> Finding:
    try:
        side_effects = datacenter.check_turn_on()
    except InputError as refusal:
        return Finding("firewall", "problem", refusal.cause, refusal.fix)
    detail = "`up` will turn the datacenter firewall on, and leave the hosts' input at ACCEPT"
    if side_effects:
        fix = "check that those guests' rules are still right"
        if "masquerading" in side_effects:
            fix += f"; where the node translates their addresses, their bridge needs `{masquerading.ZONE_RULE}`"
        return Finding("firewall", "warning", f"{detail}; {side_effects}", fix)
    return Finding("firewall", "ok", detail)

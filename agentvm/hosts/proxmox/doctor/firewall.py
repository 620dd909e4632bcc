"""Whether Proxmox will filter the guests, and what it will let past even so."""

from collections.abc import Iterator

from agentvm.errors import InputError
from agentvm.finding import Finding
from agentvm.hosts.proxmox import halts, masquerading
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.datacenter import EBTABLES_OFF, Datacenter
from agentvm.hosts.proxmox.doctor.case import Case


def datacenter(case: Case) -> Iterator[Finding]:
    if isinstance(options := case.firewall, ApiError):
        detail = f"the datacenter's options cannot be read, so no guest can be shown to be filtered: {options.reason}"
        yield Finding("firewall", "problem", detail, "upgrade the node: some 9.2 builds of pve-manager have this bug")
        return
    switch = Datacenter(case.cluster.api, case.host)
    faults = switch.faults()
    if case.firewall_off:
        yield _turning_on(switch)
    elif stopped := [fault for fault in faults if fault != EBTABLES_OFF]:
        yield Finding("firewall", "problem", "; ".join(stopped), f"start it under {case.host.node} > System")
    elif halts.complaints(case.cluster.api, case.host):
        # The error may have been mended since it was logged. The witness will tell.
        found = halts.diagnose(case.cluster.api, case.host)
        yield Finding("firewall", "warning", f"no guest starts while the node's firewall fails. {found.log}", found.fix)
    elif not faults:
        yield Finding("firewall", "ok", "the datacenter firewall is on, and its options stay as they are")
    if EBTABLES_OFF in faults:
        yield Finding("firewall", "problem", EBTABLES_OFF, "turn it on under Datacenter > Firewall > Options")


def backend(case: Case) -> Iterator[Finding]:
    if not Datacenter(case.cluster.api, case.host).uses_nftables():
        yield Finding("backend", "ok", "iptables")
        return
    yield Finding(
        "backend",
        "warning",
        "nftables, which differs: ICMP errors leave a guest whatever its rules say, and a syntax error in any "
        "firewall file stops the node's updates. `verify` cannot tell whether the rules hold",
        f"turn nftables off under {case.host.node} > Firewall > Options and restart the guests",
    )


def limits(case: Case) -> Iterator[Finding]:
    """What is not promised."""
    network = case.stack.network
    if not network.isolated:
        yield Finding(
            "limits",
            "warning",
            f"under `{network.topology}`, root in a guest can send VLAN-tagged frames past the iptables filter",
            "write `topology: isolated`, or leave `sudo` off; the API cannot set the option that stops them",
        )
    options = case.firewall
    if case.firewall_off or (not isinstance(options, ApiError) and options.get("policy_in") == "ACCEPT"):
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


def _turning_on(switch: Datacenter) -> Finding:
    try:
        wakes = switch.review()
    except InputError as refusal:
        return Finding("firewall", "problem", refusal.cause, refusal.fix)
    detail = "`up` will turn the datacenter firewall on, and leave the hosts' input at ACCEPT"
    if wakes:
        fix = "check that those guests' rules are still right"
        if "masquerading" in wakes:
            fix += f"; where the node translates their addresses, their bridge needs `{masquerading.CURE}`"
        return Finding("firewall", "warning", f"{detail}; {wakes}", fix)
    return Finding("firewall", "ok", detail)

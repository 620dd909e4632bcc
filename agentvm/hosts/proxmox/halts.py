"""Why the node may not be applying its firewall. This only words a refusal: the witness decides."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from agentvm.hosts.proxmox import fw_export
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.datacenter import Datacenter
from agentvm.hosts.witness import Diagnosis
from agentvm.spec import ProxmoxHostSpec
from agentvm.text import escaped, tail

_LOG_SECONDS = 30  # A failure is logged again in every cycle.
_MOST_SHOWN = 3


def diagnose(api: Api, spec: ProxmoxHostSpec) -> Diagnosis:
    logged = complaints(api, spec)
    if logged is None:
        said = "The token lacks Sys.Syslog, with which this would quote the node's log"
    else:
        said = f"Its log says: {' '.join(logged[-_MOST_SHOWN:])}" if logged else "Its log has no error"
    if suspects := list(dict.fromkeys(_unloadable_lines(api, spec.node))):
        fix = f"one line that cannot be loaded halts it for all. Correct {'; and '.join(suspects[:_MOST_SHOWN])}"
    else:
        fix = (
            "one bad rule on any VM halts it. On the node, see `journalctl --unit pve-firewall`; "
            "`iptables-restore --noflush --test /var/lib/pve-firewall/ip4cmdlist` names the line"
        )
    return Diagnosis(said, fix, is_halted=bool(logged or suspects))


def complaints(api: Api, spec: ProxmoxHostSpec) -> list[str] | None:
    """Return the errors that the firewall's service has just logged, or None if the token cannot read them."""
    try:
        since = datetime.fromtimestamp(api.get(f"/nodes/{spec.node}/time")["localtime"] - _LOG_SECONDS, UTC)
        service = Datacenter(api, spec).daemon()
        lines = api.get(f"/nodes/{spec.node}/syslog", service=service, since=f"{since:%Y-%m-%d %H:%M:%S}")
    except ApiError:
        return None
    said = [tail(line["t"].partition("]: ")[2]) for line in lines]
    return list(dict.fromkeys(line for line in said if "error" in line.lower()))


def _unloadable_lines(api: Api, node: str) -> Iterator[str]:
    """Of the datacenter and of the node's guests, as far as the evaluator knows what the kernel refuses."""
    from agentvm.policy.evaluator import FILTERED_NIC, compile_firewall  # Slow to load, and seldom needed.

    with suppress(ApiError):
        cluster = fw_export.cluster_fw(api)
        for kind, label in (("qemu", "VM"), ("lxc", "container")):
            for entry in api.get(f"/nodes/{node}/{kind}"):
                guest = fw_export.guest_fw(api, f"/nodes/{node}/{kind}/{entry['vmid']}")
                for flaw in compile_firewall(cluster, guest, {"net0": FILTERED_NIC}).flaws:
                    if flaw.kind == "halts-update":
                        where = "the datacenter" if flaw.line.file == "cluster" else f"{label} {entry['vmid']}"
                        yield f"`{escaped(flaw.line.text.encode(), 100)}` in the firewall of {where}: {flaw.fix}"

"""A Proxmox VE 9 cluster on 127.0.0.1: fakepve, corrected to behave as Proxmox's source does.

    with serve(nodes=("pve1", "pve2"), zfs=True, firewall_period=0.2) as pve:   # or the `pve` fixture
        pve.endpoint, pve.token, pve.ca_file, pve.node     # the token is "user@realm!name=secret"
        pve.client().nodes.get()                           # proxmoxer, verifying against the cluster CA

`serve` also takes `names` (the certificate's SANs) and `old_ca` (a CA without keyUsage). The token holds
Administrator on `/` but is not root@pam.

Arrange
    pve.hosts[node]                    memory, arc, interfaces (see `Host`)
    pve.version, pve.storages[name]    "content", "total", "avail", "active", ...
    pve.firewall_config("cluster")["options"], pve.firewall_config("host", node)["options"]["nftables"]
    pve.register_url(url, checksum=..., disk_size=...)     the only URLs that the node can download
    pve.plant_vm(vmid, firewall=...), plant_ipset(name, cidrs), plant_bridge(name), plant_file(volid)
    token = pve.pveum(lines)           applies `pveum ...` lines and returns the last token made
    pve.snapshot_lock(vmid, "backup"), pve.unlock(vmid)
    pve.begin_backup(vmid), pve.end_backup(vmid), pve.backup_jobs, pve.replication_jobs, pve.vm(vmid).ha_state
    pve.move_to(vmid, node), pve.stuck_volumes, pve.slow_disks = True (clones side by side time out)
    pve.behind_proxy = True            status lines have the standard words, and not Proxmox's message
    pve.time_scale = 0.2               tasks run in the background for that many seconds, not at once

Act
    pve.power_off(vmid), pve.reboot_node(), pve.firewall_cycle()
    pve.plant_vm(100, firewall={"options": {"enable": 1}, "rules": [BAD_RULE]})     halts the firewall
    pve.inject("5xx" | "lock" | "timeout" | "task", write=3, after=True), or method="POST", path="/clone$"
    pve.at_write(3, callback, drop=True)                   callback(request); writes count from this call

Assert
    pve.log, pve.writes                `Request`s
    pve.ran_unfiltered == []           `Exposure`s; planted VMs are left out (`pve.exposures` has them)
    pve.power_events                   `PowerEvent`s; `settled` says whether the stored rules were in force.
                                       Both leave out the builder and the witness.
    pve.firewall_history[vmid]         a `GuestFirewall` for each change; `pve.in_force(vmid)`
    pve.file_bytes("local:iso/seed.iso"), pve.seed(vmid), pve.inventory()

A write that is not modelled gets a 501; such a read gets sample data made from the schema.
A firewall change always takes a whole cycle to apply: see `tests.support.pve.firewall`.
"""

from tests.support.pve.cluster import FakeProxmox
from tests.support.pve.server import serve

__all__ = ["FakeProxmox", "serve"]

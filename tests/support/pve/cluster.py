"""The fake cluster, with helpers that add other people's objects to it and list its contents."""

import copy
import re

from fakepve.qemu import with_mac
from proxmoxer import ProxmoxAPI

from tests.support.pve.access import Access
from tests.support.pve.core import between_requests
from tests.support.pve.files import Content, Files
from tests.support.pve.firewall import Firewall
from tests.support.pve.frames import Frames
from tests.support.pve.jobs import Jobs
from tests.support.pve.network import Network
from tests.support.pve.nodes import Nodes
from tests.support.pve.power import Power
from tests.support.pve.pveum import Pveum
from tests.support.pve.traffic import Traffic
from tests.support.pve.vm_privileges import VmPrivileges
from tests.support.pve.vms import Vms


def _without_empty_sections(firewall):
    # fakepve makes an empty entry whenever one is read.
    return {section: content for section, content in firewall.items() if content}


class FakeProxmox(Traffic, Frames, Power, Jobs, Firewall, Vms, VmPrivileges, Pveum, Access, Files, Network, Nodes):
    def __init__(self, settings):
        super().__init__(settings)
        self.planted = []
        self.disk_storage = "local-zfs" if settings.zfs else "local-lvm"

    @property
    def endpoint(self):
        return self.url

    def client(self, token=None):
        user, name, secret = re.fullmatch(r"(.+)!(.+?)=(.+)", token or self.token).groups()
        return ProxmoxAPI(
            self.host,
            port=self.port,
            user=user,
            token_name=name,
            token_value=secret,
            verify_ssl=str(self.ca_file),
        )

    @between_requests
    def plant_vm(self, vmid, name="theirs", *, node=None, running=False, firewall=None, **config):
        """Add somebody else's VM. `firewall` is its .fw file, as {"options": ..., "rules": ...}, or True."""
        node = node or self.node
        self._enter_node(node)
        disk, _ = self._qm_new_drive(vmid, "scsi0", f"{self.disk_storage}:8", None)
        usual = {"memory": "1024", "scsi0": disk, "net0": with_mac("virtio,bridge=vmbr0,firewall=1")}
        vm = self.add_vm(vmid, name, node, "running" if running else "stopped", config=usual | config)
        self.planted.append(vm)
        self._convert(vm)
        if firewall:
            content = {"options": {"enable": 1, "policy_in": "DROP"}} if firewall is True else firewall
            self.firewall_config("vm", node, vmid).update(copy.deepcopy(content))
        return vm

    @between_requests
    def plant_ipset(self, name, cidrs=(), comment=None):
        datacenter = self.firewall_config("cluster")
        datacenter["ipset"][name] = [{"cidr": cidr} for cidr in cidrs]
        if comment:
            datacenter["ipset_comments"][name] = comment

    @between_requests
    def plant_bridge(self, name, *, node=None, pending=False, **options):
        """Add somebody else's bridge. With `pending`, it is an edit that they have not applied."""
        host = self.hosts[node or self.node]
        if pending:
            self._draft(node or self.node)
        for interfaces in (None if pending else host.interfaces, host.pending):
            if interfaces is not None:
                interfaces[name] = {"type": "bridge", "autostart": 1} | options

    @between_requests
    def plant_file(self, volid, *, node=None, **content):
        """Add a file such as `local:import/debian.qcow2`. The keywords are the fields of `Content`."""
        self._enter_node(node or self.node)
        self._keep_file(*re.split("[:/]", volid), Content(**content))

    @between_requests
    def inventory(self):
        """Return everything on the cluster, as plain data."""
        firewalls = self._fw()
        vms = {
            vm.vmid: {
                "node": vm.node,
                "status": vm.status,
                "template": vm.template,
                "config": {key: str(value) for key, value in vm.config.items()},
            }
            | {"pending": vm.pending, "snapshots": list(vm.snapshots)}
            for vm in self.vms
        }
        volumes = {
            node: {
                f"{storage}:{name}": volume["size"]
                for storage in self.storages
                for name, volume in self.volumes(storage, node).items()
            }
            for node in self.nodes
        }
        return copy.deepcopy(
            {
                "vms": vms,
                "volumes": volumes,
                "interfaces": {node: host.interfaces for node, host in self.hosts.items()},
                "network_changes": {node: self._network_changes(node) for node in self.hosts},
                "datacenter_firewall": _without_empty_sections(firewalls["cluster"]),
                "host_firewalls": {
                    node: _without_empty_sections(f)
                    for node, f in firewalls["nodes"].items()
                    if _without_empty_sections(f)
                },
                "guest_firewalls": {
                    vmid: _without_empty_sections(f)
                    for vmid, f in firewalls["guests"].items()
                    if _without_empty_sections(f)
                },
                "pools": {name: sorted(members) for name, members in self.pools.items()},
            }
        )

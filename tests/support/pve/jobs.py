"""The fake's backup jobs, HA, replication and migration."""

import re

from fakepve import PveError
from fakepve.qemu import drives_of, volume_ref
from fakepve.routing import split_list

from tests.support.pve.core import Core, between_requests


class Jobs(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.backup_jobs = []  # As /cluster/backup lists them: {"id": "nightly", "all": 1, "exclude": "102,210"}
        self.replication_jobs = []  # {"id": "210-0", "guest": 210}
        self.ha_requests = []  # (vmid, "started" or "stopped"), until `run_ha`.

    def _routes_jobs(self):
        return [
            ("GET", "/cluster/backup", self._backup_list),
            ("GET", "/cluster/ha/resources", self._ha_list),
            ("GET", "/cluster/replication", self._replication_list),
        ]

    async def _backup_list(self, v, user):
        return [dict(job) for job in self.backup_jobs]

    async def _ha_list(self, v, user):
        return [{"sid": f"vm:{vm.vmid}", "type": "vm", "state": vm.ha_state} for vm in self.vms if vm.ha_managed]

    async def _replication_list(self, v, user):
        return [dict(job) for job in self.replication_jobs]

    @between_requests
    def backed_up(self):
        """Return the volumes that a backup job for all VMs would copy."""
        disks = [disk for vm in self.vms for disk in drives_of(vm.config, skip_cdrom=True)]
        return sorted(volume for _, volume, options in disks if str(options.get("backup")) != "0")

    @between_requests
    def begin_backup(self, vmid):
        """Lock the VM as vzdump does. For a stopped VM, also start a paused QEMU. A token cannot see the task."""
        vm = self.vm(vmid)
        self._qm_lock(vm, "backup")
        if vm.status == "stopped":
            vm.stats |= {"status": "running", "qmpstatus": "prelaunch"}

    @between_requests
    def end_backup(self, vmid):
        vm = self.vm(vmid)
        self._qm_lock(vm, None)
        vm.stats = {key: value for key, value in vm.stats.items() if key not in ("status", "qmpstatus")}

    @between_requests
    def move_to(self, vmid, node):
        """Move the VM to another node, as a finished migration on shared storage does."""
        self.vm(vmid).node = node

    @between_requests
    def run_ha(self):
        """Carry out the requests that have been queued for HA."""
        for vmid, state in self.ha_requests:
            (self._boot if state == "started" else self._halt)(self.vm(vmid))
        self.ha_requests.clear()

    async def _queue_for_ha(self, vm, user, state):
        kind = "hastart" if state == "started" else "hastop"
        return await self._run_task(vm.node, kind, vm.vmid, user, lambda: self.ha_requests.append((vm.vmid, state)))

    def _check_destroy(self, vm, purge):
        if not purge and any(job["guest"] == vm.vmid for job in self.replication_jobs):
            raise PveError(500, f"There is a replication job for guest '{vm.vmid}' - Please remove that first.")
        if vm.stats.get("status") == "running":
            raise PveError(500, f"VM {vm.vmid} is running - destroy failed")

    def _base_in_use(self, template):
        """As `volume_is_base_and_used` does, go by the storage's volumes, whether or not a VM has them attached."""
        volumes = [f"{sid}:{name}" for sid in self.storages for name in self.volumes(sid, template.node)]
        bases = [base for _, base, _ in drives_of(template.config, skip_cdrom=True) if volume_ref(base)[0]]
        return next((base for base in bases if any(re.match(f"{re.escape(base)}/", each) for each in volumes)), None)

    def _purge(self, vmid):
        self.replication_jobs = [job for job in self.replication_jobs if job["guest"] != vmid]
        for job in self.backup_jobs:
            for key in {"vmid", "exclude"} & job.keys():
                job[key] = ",".join(each for each in split_list(job[key]) if each != str(vmid))

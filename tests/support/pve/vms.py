"""Making, changing and removing VMs, after qemu-server's API2/Qemu.pm."""

import copy
import itertools
import re

from fakepve import PveError, TaskError
from fakepve.lxc import format_size
from fakepve.qemu import (
    CREATE_ONLY,
    DRIVE_KEY,
    NEW_DISK,
    drives_of,
    is_cdrom,
    join_drive,
    split_drive,
    volume_ref,
    with_mac,
)
from fakepve.routing import die, param_error, split_list

from tests.support.pve.access import ROOT, Cleared
from tests.support.pve.core import Core
from tests.support.pve.vm_privileges import is_nic, refuse_root_options

# The keys that a running VM applies at once under the default `hotplug`. The others wait for its next start.
HOT_PLUGGED_KEYS = re.compile(
    r"description|hookscript|name|onboot|protection|shares|startup|tags|tablet|(net|unused)\d+"
)
UNITS = {"": 1, "K": 1024, "M": 1024**2, "G": 1024**3, "T": 1024**4}


class Vms(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.stuck_volumes = set()  # The volumes that the storage fails to remove.
        self.slow_disks = False
        self._kept_volumes = set()

    def _routes_resize(self):
        return [("PUT", "/nodes/{node}/qemu/{vmid}/resize", self._resize)]

    def _qm_free(self, volid):
        # fakepve would delete the ISO in a destroyed VM's drive.
        if (self._qm_volume(volid) or {}).get("content") == "images" and volid not in self._kept_volumes:
            super()._qm_free(volid)

    def _qm_alloc(self, sid, vmid, fmt, size, linked_from=None):
        """Name a linked clone's volume as each plugin's `clone_image` does. Only some names record the base."""
        kind = self.storages[sid]["type"]
        if not linked_from or kind in ("lvmthin", "btrfs"):
            return super()._qm_alloc(sid, vmid, fmt, size)
        if kind not in ("zfspool", "zfs", "rbd"):
            return super()._qm_alloc(sid, vmid, "qcow2", size, linked_from)
        volid, fmt = super()._qm_alloc(sid, vmid, fmt, size)
        volumes, name = self.storages[sid]["volumes"], volume_ref(volid)[1]
        linked = f"{linked_from.partition('/')[2]}/{name}"
        volumes[linked] = volumes.pop(name)
        return f"{sid}:{linked}", fmt

    def _qm_rename_volume(self, volid):
        # Thick LVM has no base volumes, so a template there cannot be linked to.
        is_thick = self.storages.get(volume_ref(volid)[0], {}).get("type") == "lvm"
        return volid if is_thick else super()._qm_rename_volume(volid)

    def _qm_new_drive(self, vmid, key, value, default):
        volume, options = split_drive(value)
        source = options.pop("import-from", None)
        if source is None:
            return super()._qm_new_drive(vmid, key, value, default)
        found = self._qm_volume(source)
        if found is None:
            raise die(f"cannot import from '{source}' - volume '{source}' does not exist")
        size = found["file"].disk_size if "file" in found else found["size"]
        volid, _ = self._qm_alloc(NEW_DISK.match(volume)[1] or default, vmid, options.pop("format", None), size)
        return join_drive(volid, options | {"size": format_size(size)}), [volid]

    def _convert(self, vm):
        if vm.config.get("template") and not vm.template:
            vm.template = True
            for key, volume, options in drives_of(vm.config, skip_cdrom=True):
                vm.config[key] = join_drive(self._qm_rename_volume(volume), options)

    async def _qm_create(self, v, user):
        vmid, pool = v["vmid"], v.get("pool")
        config = {key: value for key, value in v.items() if key not in CREATE_ONLY}
        self._need(user, vmid, "VM.Allocate", pool)
        if v.get("start"):
            self._need(user, vmid, "VM.PowerMgmt", pool)
        self._check_drives(user, vmid, config, v.get("storage"))
        self._check_keys(user, vmid, config, pool)
        self._check_bridges(user, config)
        # Tags are checked in the worker, before the VM has joined its pool.
        if v.get("tags") and not self.allowed(user, f"/vms/{vmid}", "VM.Config.Options"):
            message = f"unable to create VM {vmid} - Permission check failed (/vms/{vmid}, VM.Config.Options)"
            return await self._fail_task(v["node"], "qmcreate", vmid, user, message)

        def finish():
            self._convert(self.vm(vmid))
            if v.get("start"):
                self._boot(self.vm(vmid))

        with self._around_task(after=finish):
            return await super()._qm_create(v | {"start": 0}, Cleared(user))

    def _routes_features(self):
        return [("GET", "/nodes/{node}/qemu/{vmid}/feature", self._qm_feature)]

    async def _qm_feature(self, v, user):
        """Report whether a linked clone is possible. No other feature is modelled, and thick LVM cannot make one."""
        vm = self.find(v["node"], v["vmid"])
        kind = self.storages[vm.config["scsi0"].partition(":")[0]]["type"]
        return {"hasFeature": int(v["feature"] == "clone" and bool(vm.template) and kind != "lvm"), "nodes": [vm.node]}

    async def _qm_clone(self, v, user):
        source = self.find(v["node"], v["vmid"])
        self._check_bridges(user, source.config)
        for _, volume, _ in drives_of(source.config):
            storage = self.storages.get(volume_ref(volume)[0])
            if volume == "cdrom":
                self.require(user, "/", "Sys.Console")
            elif storage and not storage.get("shared") and v.get("target", v["node"]) != v["node"]:
                raise die(f"can't clone VM to node '{v['target']}' (VM uses local storage)")

        if self.slow_disks and any(vm.lock == "clone" for vm in self.vms):
            message = "clone failed: can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout"
            return await self._fail_task(v["node"], "qmclone", source.vmid, user, message)

        def replace_firewall():
            files = self._fw()["guests"]
            files.pop(v["newid"], None)
            if source.vmid in files:
                files[v["newid"]] = copy.deepcopy(files[source.vmid])

        with self._around_task(before=replace_firewall):
            return await super()._qm_clone(v, user)

    async def _qm_destroy(self, v, user):
        vm = self.find(v["node"], v["vmid"])

        self._check_destroy(vm, v.get("purge"))
        named = {volume for _, volume, _ in drives_of(vm.config)} | {
            value for key, value in vm.config.items() if key.startswith("unused")
        }
        stuck = sorted(named & self.stuck_volumes)

        def protect_volumes():
            if vm.template and (base := self._base_in_use(vm)):
                raise TaskError(f"base volume '{base}' is still in use by linked cloned")
            others = {name for name in named if (self._qm_volume(name) or {}).get("vmid") != vm.vmid}
            self._kept_volumes = {*others, *stuck}

        def forget():
            self._kept_volumes = set()
            if v.get("purge"):
                self._purge(vm.vmid)
            self.acls = {key: roles for key, roles in self.acls.items() if key[0] != f"/vms/{vm.vmid}"}

        with self._around_task(protect_volumes, forget):
            upid = await super()._qm_destroy(v, user)
        if stuck and (task := self.tasks[upid]).get("exitstatus") == "OK":
            task["exitstatus"] = f"WARNINGS: {len(stuck)}"
            task["log"][-1:] = [f"WARN: Could not remove disk '{name}', check manually: it is busy" for name in stuck]
        return upid

    async def _qm_snapshot_list(self, v, user):
        # Proxmox walks a Perl hash, so the order says nothing.
        return sorted(await super()._qm_snapshot_list(v, user), key=lambda entry: entry["name"], reverse=True)

    async def _qm_rollback(self, v, user):
        vm, name = self.find(v["node"], v["vmid"]), v["snapname"]
        if v.get("start"):
            self._need(user, vm.vmid, "VM.PowerMgmt")

        def refuse_older_on_zfs():
            if name not in list(vm.snapshots)[:-1]:
                return
            for _, volume, _ in drives_of(vm.snapshots[name], skip_cdrom=True):
                storage = self.storages[volume_ref(volume)[0]]
                if storage["type"] == "zfspool" or storage.get("snapshot-as-volume-chain"):
                    raise TaskError(f"can't rollback, '{name}' is not most recent snapshot on '{volume}'")

        attached = [volume for _, volume, _ in drives_of(vm.config, skip_cdrom=True)]

        def finish():
            for volume in set(attached) - {volume for _, volume, _ in drives_of(vm.config)}:
                _keep_unused(vm, volume)
            vm.name = vm.config.get("name", vm.name)
            for _, volume, options in drives_of(vm.config, skip_cdrom=True):
                if "size" in options and (found := self._qm_volume(volume)):
                    found["size"] = _bytes(options["size"])
            # A snapshot with RAM is resumed whether or not that was asked for.
            if vm.config.pop("vmstate", None) or v.get("start"):
                self._boot(vm)

        with self._around_task(refuse_older_on_zfs, finish):
            return await super()._qm_rollback(v | {"start": 0}, user)

    async def _resize(self, v, user):
        refuse_root_options(v, user)

        def work():
            vm, disk = self.find(v["node"], v["vmid"]), v["disk"]
            self._check_lock(vm)
            if disk not in vm.config:
                raise TaskError(f"disk '{disk}' does not exist")
            volid, options = split_drive(vm.config[disk])
            if is_cdrom(volid, options):
                raise TaskError("you can't resize a cdrom")
            self.require(user, f"/storage/{volume_ref(volid)[0]}", "Datastore.AllocateSpace")
            volume = self._qm_volume(volid)
            size = _bytes(v["size"]) + (volume["size"] if v["size"].startswith("+") else 0)
            if size < volume["size"]:
                raise TaskError("shrinking disks is not supported")
            volume["size"] = size
            vm.config[disk] = join_drive(volid, options | {"size": format_size(size)})

        return await self._run_task(v["node"], "resize", v["vmid"], user, work, vm=self.vm(v["vmid"]))

    async def _config_get(self, request):
        async def read(v, user):
            vm = self.find(v["node"], v["vmid"])
            if "snapshot" in v and v["snapshot"] not in vm.snapshots:
                raise die(f"snapshot '{v['snapshot']}' does not exist")
            # Unless `current` is asked for, pending values are shown as if they applied.
            config = vm.snapshots.get(v.get("snapshot")) or vm.config | ({} if v.get("current") else vm.pending)
            shown = {key: value for key, value in config.items() if value is not None}
            return shown | {"digest": vm.digest()}

        return await self._checked(request, read)

    async def _config_put(self, request):
        async def update(v, user):
            vm, work = self._plan_update(v, user)
            if vm.lock_holder:
                raise die(f"can't lock file '/var/lock/qemu-server/lock-{vm.vmid}.conf' - got timeout")
            work()

        return await self._checked(request, update)

    async def _config_post(self, request):
        async def update(v, user):
            vm, work = self._plan_update(v, user)
            return await self._run_task(vm.node, "qmconfig", vm.vmid, user, work, vm=vm)

        return await self._checked(request, update)

    def _plan_update(self, v, user):
        vm = self.find(v["node"], v["vmid"])
        refuse_root_options(v, user)
        self.need_quorum()
        controls = ("node", "vmid", "delete", "digest", "skiplock", "force", "revert", "background_delay")
        updates = {key: value for key, value in v.items() if key not in controls}
        deletes, reverts = split_list(v.get("delete")), split_list(v.get("revert"))
        if not (updates or deletes or reverts):
            raise die("no options specified")
        for key in sorted(updates.keys() & deletes):
            raise param_error(delete=f"you can't use '-{key}' and -delete {key}' at the same time")
        self._check_update(user, vm, updates, deletes)
        for key in [key for key in (*updates, *deletes) if key.startswith("serial") and user != ROOT]:
            if vm.config.get(key, "socket") != "socket":
                raise die(f"only root can {'delete' if key in deletes else 'modify'} '{key}' config for real devices")
        # qemu-server has known the flag since 9.0.27, which pve-manager requires from 9.0.17.
        if "nested-virt" in str(updates.get("cpu")) and tuple(map(int, self.version.split("."))) < (9, 0, 17):
            raise param_error(cpu="VM-specific CPU flags must be a subset of: pcid, spec-ctrl, ibpb, ssbd")

        def work():
            if v.get("digest", vm.digest()) != vm.digest():
                raise die("checksum mismatch (file change by other user?)")
            if not v.get("skiplock"):
                self._check_lock(vm)
            devices = (vm.config | vm.pending | updates).keys() - deletes
            for device in split_list(str(updates.get("boot", "")).partition("order=")[2]):
                if device not in devices:
                    raise PveError(500, f"invalid bootorder: device '{device}' does not exist'")
            for key in reverts:
                vm.pending.pop(key, None)
            for key, value in (dict.fromkeys(deletes) | _with_cd_in_boot_order(vm, updates)).items():
                self._set(vm, key, self._value_to_store(vm, key, value))
            vm.name, vm.lock = vm.config.get("name", f"VM {vm.vmid}"), vm.config.get("lock")
            self._convert(vm)

        return vm, work

    def _value_to_store(self, vm, key, value):
        if value is None:
            return None
        if DRIVE_KEY.match(key):
            return self._qm_new_drive(vm.vmid, key, value, None)[0]
        if key == "tags":
            return ";".join(sorted(set(split_list(value.lower())))) or None
        return with_mac(value) if is_nic(key) else value

    def _set(self, vm, key, value):
        old = vm.config.get(key)
        vm.pending.pop(key, None)
        if value == old:
            return
        drive = DRIVE_KEY.match(key)
        if drive and old and value:
            (was, before), (now, after) = split_drive(old), split_drive(value)
            live = (is_cdrom(was, before) and is_cdrom(now, after)) or was != now or _hot_options_only(before, after)
        else:
            live = HOT_PLUGGED_KEYS.fullmatch(key) or (drive and key.startswith(("scsi", "virtio")))
        if vm.status == "running" and not live:
            vm.pending[key] = value
            return
        if key.startswith("unused") and old:
            self._qm_free(old)
        elif drive and old and not is_cdrom(*split_drive(old)):
            volume = split_drive(old)[0]
            if volume != split_drive(value or "none")[0] and (self._qm_volume(volume) or {}).get("vmid") == vm.vmid:
                _keep_unused(vm, volume)
        if value is None:
            del vm.config[key]
        else:
            vm.config[key] = value


def _keep_unused(vm, volume):
    vm.config[next(name for n in itertools.count() if (name := f"unused{n}") not in vm.config)] = volume


def _with_cd_in_boot_order(vm, updates):
    """Append a new CD to the boot order. Proxmox does so only by chance if the same call sets the order."""
    order = split_list(str(updates.get("boot", vm.config.get("boot", ""))).partition("order=")[2])
    cds = [key for key, value in updates.items() if DRIVE_KEY.match(key) and is_cdrom(*split_drive(value))]
    new = [key for key in cds if key not in order]
    return updates | {"boot": f"order={';'.join(order + new)}"} if order and new else updates


def _hot_options_only(before, after):
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    return not changed & {"aio", "discard", "iothread", "queues", "cache", "ssd", "ro"}


def _bytes(size):
    number, unit = re.fullmatch(r"\+?([\d.]+)([KMGT]?)", size).groups()
    return int(float(number) * UNITS[unit])

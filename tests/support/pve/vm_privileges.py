"""The checks that qemu-server's API2/Qemu.pm makes in code, beyond the schema's `permissions`."""

import re

from fakepve import PveError
from fakepve.qemu import DRIVE_KEY, NEW_DISK, is_cdrom, split_drive, volume_ref
from fakepve.routing import die, param_error

from tests.support.pve.access import ROOT
from tests.support.pve.core import Core, properties

# Any key that is not here, and is no drive or tag list, is for root@pam alone.
KEYS = {
    "VM.Config.CPU": r"cores|cpu|cpulimit|cpuunits|numa\d*|smp|sockets|vcpus",
    "VM.Config.Memory": r"memory|balloon|shares|allow-ksm",
    "VM.Config.HWType": r"acpi|hotplug|kvm|machine|scsihw|smbios1|tablet|vga|watchdog|audio0|rng0|serial\d+",
    "VM.Config.Options": r"agent|autostart|bios|description|keyboard|localtime|migrate_downtime|migrate_speed"
    r"|name|onboot|ostype|protection|reboot|startdate|startup|tdf|template",
    "VM.PowerMgmt": r"freeze",
    "VM.Config.Disk": r"boot|bootdisk|vmstatestorage|unused\d+",
    "VM.Config.Network": r"net\d+",
    "VM.Config.Cloudinit|VM.Config.Network": r"ci(custom|password|type|user|upgrade)|nameserver|searchdomain"
    r"|sshkeys|ipconfig\d+",
}


def is_nic(key):
    return re.fullmatch(r"net\d+", key) is not None


def refuse_root_options(v, user):
    for option in ("skiplock", "keepActive", "migratedfrom"):
        if v.get(option) and user != ROOT:
            raise param_error(**{option: "Only root may use this option."})


class VmPrivileges(Core):
    def _need(self, user, vmid, privileges, pool=None):
        paths = [f"/vms/{vmid}", *([f"/pool/{pool}"] if pool else [])]
        if not any(self.allowed(user, path, name) for path in paths for name in privileges.split("|")):
            raise PveError(403, f"Permission check failed (/vms/{vmid}, {privileges})")

    def _check_keys(self, user, vmid, config, pool=None):
        for key, value in config.items():
            if user == ROOT or DRIVE_KEY.match(key) or key == "tags":
                continue
            needed = next((name for name, pattern in KEYS.items() if re.fullmatch(pattern, key)), None)
            if needed is None:
                raise die(f"only root can set '{key}' config")
            if key.startswith("serial") and value not in ("socket", None):
                raise die(f"only root can set '{key}' config for real devices")
            self._need(user, vmid, needed, pool)
            if key == "startup":
                self.require(user, "/", "Sys.Modify")

    def _check_bridges(self, user, config):
        for nic in (properties(value) for key, value in config.items() if is_nic(key)):
            if "bridge" in nic:
                path = f"/sdn/zones/localnetwork/{nic['bridge']}"
                self.require(user, f"{path}/{nic['tag']}" if "tag" in nic else path, "SDN.Use")

    def _check_drives(self, user, vmid, config, default_storage=None):
        for key, value in config.items():
            if not DRIVE_KEY.match(key):
                continue
            volume, options = split_drive(value)
            new = NEW_DISK.match(volume)
            if volume == "cdrom":
                self.require(user, "/", "Sys.Console")
            elif new:
                self._qm_image_store(new[1] or default_storage or "", user)
            elif volume != "none" and not volume.endswith("cloudinit"):
                self._check_volume(user, vmid, key, volume, ("images", "iso"))
            if "import-from" in options:
                if not new or float(new[2]):
                    hint = "use <storage ID>:0,import-from=<source>"
                    raise param_error(**{key: f"'import-from' requires special syntax - {hint}"})
                self._check_volume(user, vmid, key, options["import-from"], ("images", "import"))

    def _check_volume(self, user, vmid, key, volid, kinds):
        storage, name = volume_ref(volid)
        if storage is None:
            if user != ROOT:
                raise die("Only root can pass arbitrary filesystem paths.")
            return
        kind, owner, _ = self._parse_volname(self._store(storage), name)
        if kind not in kinds:
            raise param_error(**{key: f"{volid} has wrong type '{kind}' - needs to be '{kinds[0]}' or '{kinds[1]}'"})
        if owner and "import" in kinds:
            self.require(user, f"/vms/{owner}", "VM.Clone")
        elif owner != vmid:
            self._check_access(user, storage, kind, owner, volid)

    def _check_update(self, user, vm, updates, deletes):
        self._check_keys(user, vm.vmid, updates | dict.fromkeys(deletes))
        self._check_drives(user, vm.vmid, updates)
        if "tags" in updates:
            self._need(user, vm.vmid, "VM.Config.Options")
            self.check_tags(user, vm.config.get("tags"), updates["tags"])
        replaced = {key: vm.config[key] for key in [*updates, *deletes] if key in vm.config}
        for config in (updates, replaced):
            self._check_bridges(user, config)
            for key, value in config.items():
                if DRIVE_KEY.match(key):
                    cdrom = is_cdrom(*split_drive(value))
                    self._need(user, vm.vmid, "VM.Config.CDROM" if cdrom else "VM.Config.Disk")
                elif key == "tags":
                    self._need(user, vm.vmid, "VM.Config.Options")

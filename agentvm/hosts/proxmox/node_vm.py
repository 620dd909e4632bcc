"""The API calls on one VM of the node. They do not check that the stack owns the VM; `Node` does that."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from agentvm import progress
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.proxmox import drift, hardware, origin
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.firewall import NodeVmFirewall
from agentvm.hosts.proxmox.hardware import LINK_DOWN, format_properties
from agentvm.hosts.proxmox.tags import UNUSED, tags_of
from agentvm.hosts.vm import Power
from agentvm.spec.values import format_size
from agentvm.waiting import eventually

SHUTDOWN_TIMEOUT = 120
HA_TIMEOUT = SHUTDOWN_TIMEOUT + 60
LOCK_TIMEOUT = 300.0


class NodeVm:
    def __init__(self, api: Api, node: str, vmid: int) -> None:
        self.api = api
        self.id = vmid
        self.node_name = node
        self.path = f"/nodes/{node}/qemu/{vmid}"
        self.firewall = NodeVmFirewall(api, f"{self.path}/firewall")

    def config(self, *, current: bool = False) -> dict[str, Any]:
        """Return the configuration for the next start, or the running one if `current`. A missing VM gives {}."""
        configs = self.api.guest_configs(self.path)
        return configs.current if current else configs.at_next_start

    def configure(self, **settings: object) -> None:
        self.api.put(f"{self.path}/config", **settings)

    def tags(self) -> set[str]:
        return tags_of(config := self.config()) or origin.pending_tags(self.id, config)

    def apply_pending_tags(self) -> None:
        if settings := origin.pending_tag_settings(self.id, self.config()):
            self.configure(**settings)

    def retag(self, tags: Iterable[str]) -> None:
        self.configure(tags=";".join(sorted(tags)))

    def uuid(self) -> str | None:
        """Return the SMBIOS UUID. Each new or cloned VM gets a new one, and a rollback keeps it."""
        return hardware.parse_properties(self.config().get("smbios1")).get("uuid")

    def power(self) -> Power:
        """Return the power state. To back up a stopped VM, Proxmox starts a paused QEMU; that counts as stopped."""
        status = self._status()
        is_only_for_backup = status.get("lock") == "backup" and status.get("qmpstatus") == "prelaunch"
        return Power.STOPPED if status["status"] == "stopped" or is_only_for_backup else Power.RUNNING

    def has_pending_changes(self) -> bool:
        """Return whether the VM must be restarted now to apply a configuration change that Proxmox has queued."""
        entries = self.api.get(f"{self.path}/pending")
        waiting = [entry["key"] for entry in entries if "pending" in entry or entry.get("delete")]
        if not waiting:
            return False
        wrong = {difference.key for difference in drift.common_differences(self.config(current=True))}
        # Harmless settings, the boot order and the CPU need a restart only if the value in use is wrong.
        return any(key in wrong or not (drift.HARMLESS.fullmatch(key) or key in ("boot", "cpu")) for key in waiting)

    def ha_faults(self) -> list[str]:
        """Return a fault if Proxmox's high availability (HA) manages the VM."""
        is_managed = self._status().get("ha", {}).get("managed")
        return ["HA manages it, and would start it on any node before its rules are in force"] if is_managed else []

    def is_link_cut(self) -> bool:
        return hardware.has_link_down(self.config(current=True))

    def cut_link(self) -> bool:
        """Unplug every NIC in QEMU, which the guest cannot undo. Return False if none was connected."""
        nics = hardware.configured_nics(self.config(current=True))
        connected = {key: nic for key, nic in nics.items() if nic.get(LINK_DOWN) != "1"}
        if connected:
            self.configure(**{key: format_properties(nic | {LINK_DOWN: "1"}) for key, nic in connected.items()})
        return bool(connected)

    def reconnect_link(self) -> None:
        """Reconnect the NICs of a stopped VM."""
        for key, nic in hardware.configured_nics(self.config(current=True)).items():
            if nic.pop(LINK_DOWN, None):
                self.configure(**{key: format_properties(nic)})

    def cpu_flags(self) -> list[str]:
        return hardware.cpu_flags(self.api.get(f"/nodes/{self.node_name}/version")["version"])

    def keep_out_of_backups(self) -> None:
        """Exclude the disk from backups. The gateway's disk holds the API key, and a guest's may hold secrets."""
        if hardware.is_backed_up(config := self.config()) and config.get("lock") != "suspended":
            disk = hardware.parse_properties(config[hardware.DISK], first="file")
            self.configure(**{hardware.DISK: format_properties(disk | {"backup": "0"})})

    def is_unused(self) -> bool:
        """Return whether the VM has never run, and so cannot hold any work."""
        return UNUSED in self.tags() and self.power() is Power.STOPPED and not self._snapshot_entries()

    def start(self) -> None:
        # A stopped VM's backup runs a paused QEMU. A start would only resume that one, without any newer settings.
        self.await_unlock()
        self._upgrade_hardware()
        if UNUSED in (tags := self.tags()):
            self.retag(tags - {UNUSED})
        self.api.post(f"{self.path}/status/start")

    def stop(self, *, graceful: bool) -> None:
        if self.power() is Power.STOPPED:
            return
        is_managed = bool(self.ha_faults())
        if graceful:
            self.api.post(f"{self.path}/status/shutdown", timeout=SHUTDOWN_TIMEOUT, forceStop=True)
        else:
            self.api.post(f"{self.path}/status/stop")
        # If Proxmox's high availability (HA) manages the VM, the stop task only tells HA, and ends before the VM stops.
        if is_managed and not eventually(lambda: self.power() is Power.STOPPED, timeout=HA_TIMEOUT, interval=0.5):
            raise UnreachableError(
                f"VM {self.id} still runs: HA manages it, and has not acted on the request to stop it",
                f"run `ha-manager remove vm:{self.id}` on the node, and try again",
            )

    def volume(self) -> str:
        return str(self.config()[hardware.DISK]).partition(",")[0]

    def volumes_on(self, storage: str) -> list[dict[str, Any]]:
        """List the VM disks on a storage, as this VM's node sees it."""
        return list(self.api.get(f"/nodes/{self.node_name}/storage/{storage}/content", content="images"))

    def disk_size(self) -> int:
        """Return the size of the disk in MiB."""
        return hardware.disk_size(self.config())

    def grow_disk(self, mib: int) -> None:
        self.api.put(f"{self.path}/resize", disk=hardware.DISK, size=format_size(mib).removesuffix("iB"))

    def snapshots(self) -> dict[str, dict[str, Any]]:
        """Return the finished snapshots by name, oldest first, each with a list of its `ancestors`."""
        taken = self._snapshot_entries()
        for entry in taken.values():
            entry["ancestors"], parent = [], entry.get("parent")
            while parent in taken and parent not in entry["ancestors"]:
                entry["ancestors"].append(parent)
                parent = taken[parent].get("parent")
        # Proxmox's times are whole seconds, so the number of ancestors breaks ties.
        ordered = sorted(taken.values(), key=lambda entry: (entry.get("snaptime", 0), len(entry["ancestors"])))
        return {entry["name"]: entry for entry in ordered if not entry.get("snapstate")}

    def unfinished_snapshots(self) -> list[str]:
        """List the snapshots whose creation or deletion failed. Proxmox keeps them, but cannot roll back to them."""
        return sorted(name for name, entry in self._snapshot_entries().items() if entry.get("snapstate"))

    def await_unlock(self) -> None:
        """Wait while a backup, or a task from an earlier agentvm command, locks the VM. Raise if it stays locked."""
        if (lock := self.config().get("lock")) in (None, "suspended"):  # A hibernated VM can be started and deleted.
            return
        if lock == "backup":
            self.api.await_backup(self.path)
        else:
            progress.say(f"VM {self.id} is locked ({lock}); waiting for its tasks.")
            tasks = partial(self.api.running_tasks, self.node_name, vmid=self.id)
            eventually(lambda: not tasks(), timeout=LOCK_TIMEOUT, interval=0.5)
        self._require_unlocked()

    @contextmanager
    def unlocked(self) -> Iterator["NodeVm"]:
        """Wait until the VM is unlocked. If the `with` block fails and leaves it locked, say how to unlock it."""
        self.await_unlock()
        try:
            yield self
        except ApiError as error:
            self._require_unlocked(f"{error.cause}; ")
            raise

    def _require_unlocked(self, prefix: str = "") -> None:
        """Raise if the VM is locked. A failed disk operation leaves a lock that only root on the node can remove."""
        if lock := self.config().get("lock"):
            again = "roll back again: its disk may be half reverted" if lock == "rollback" else "try again"
            fix = f"see the node's task log; once no task runs, run `qm unlock {self.id}` there, and {again}"
            raise FailedError(
                f"{prefix}VM {self.id} is locked ({lock})",
                "it is hibernated: run `agentvm start`, and try again" if lock == "suspended" else fix,
            ) from None

    def _upgrade_hardware(self) -> None:
        """Update the boot order and CPU flags, which are outdated if an earlier release made the VM or its snapshot."""
        self.keep_out_of_backups()
        if (config := self.config()).get("lock") == "suspended":
            return
        updates = {"boot": hardware.boot_order(config)} if config.get("boot") == f"order={hardware.DISK}" else {}
        cpu = hardware.parse_properties(config.get("cpu", ""), first="cputype")
        if cpu == {"cputype": hardware.CPU} and (flags := self.cpu_flags()):
            updates["cpu"] = format_properties(cpu | {"flags": ";".join(flags)})
        if updates := {key: value for key, value in updates.items() if value != config[key]}:
            self.configure(**updates)

    def _status(self) -> dict[str, Any]:
        return dict(self.api.get(f"{self.path}/status/current"))

    def _snapshot_entries(self) -> dict[str, dict[str, Any]]:
        return {entry["name"]: entry for entry in self.api.get(f"{self.path}/snapshot") if entry["name"] != "current"}

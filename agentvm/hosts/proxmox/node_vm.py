"""One VM on the node, whoever made it."""

from collections.abc import Iterable
from typing import Any

from agentvm import progress
from agentvm.errors import FailedError, UnreachableError
from agentvm.hosts.proxmox import drift, hardware, newborn
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.firewall import Firewall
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
        self._node = node
        self.path = f"/nodes/{node}/qemu/{vmid}"
        self.firewall = Firewall(api, f"{self.path}/firewall")

    def config(self, *, current: bool = False) -> dict[str, Any]:
        """As it will next start, or with `current` as it runs. Empty where the node has no such VM."""
        try:
            config: dict[str, Any] = self.api.get(f"{self.path}/config", current=current)
        except ApiError as error:
            if not error.missing:
                raise
            return {}
        return config

    def configure(self, **settings: object) -> None:
        self.api.put(f"{self.path}/config", **settings)

    def tags(self) -> set[str]:
        return tags_of(config := self.config()) or newborn.promised_tags(self.id, config)

    def settle_tags(self) -> None:
        newborn.tag(self.api, self.path, self.id)

    def retag(self, tags: Iterable[str]) -> None:
        self.configure(tags=";".join(sorted(tags)))

    def uuid(self) -> str | None:
        """New for each VM that is made or cloned, and kept by a rollback."""
        return hardware.properties(self.config().get("smbios1")).get("uuid")

    def power(self) -> Power:
        """To back up a VM that is off, vzdump starts its QEMU paused. The guest has then not run at all."""
        status = self._status()
        is_vzdumps = status.get("lock") == "backup" and status.get("qmpstatus") == "prelaunch"
        return Power.STOPPED if status["status"] == "stopped" or is_vzdumps else Power.RUNNING

    def has_pending_changes(self) -> bool:
        """Leaves out those that can wait for the next start: the admin's harmless ones, and today's boot order."""
        waiting = [
            each["key"] for each in self.api.get(f"{self.path}/pending") if "pending" in each or each.get("delete")
        ]
        wrong = {difference.key for difference in drift.of_any_vm(self.config(current=True))} if waiting else set()
        return any(key in wrong or not (drift.HARMLESS.fullmatch(key) or key in ("boot", "cpu")) for key in waiting)

    def ha_faults(self) -> list[str]:
        is_managed = self._status().get("ha", {}).get("managed")
        return ["HA manages it, and would start it on any node before its rules are in force"] if is_managed else []

    def cpu_flags(self) -> list[str]:
        return hardware.cpu_flags(self.api.get(f"/nodes/{self._node}/version")["version"])

    def keep_out_of_backups(self) -> None:
        """This takes effect at once. The gateway's disk holds the API key, and a guest's whatever it was given."""
        if hardware.is_backed_up(config := self.config()) and config.get("lock") != "suspended":
            disk = hardware.properties(config[hardware.DISK], first="file")
            self.configure(**{hardware.DISK: hardware.spelt(disk | {"backup": "0"})})

    def is_unused(self) -> bool:
        return UNUSED in self.tags() and self.power() is Power.STOPPED and not self._snapshot_entries()

    def start(self) -> None:
        # During a backup, Proxmox would resume vzdump's QEMU, with the hardware that it was started with.
        self.await_unlock()
        if UNUSED in (tags := self.tags()):
            self.retag(tags - {UNUSED})
        self._update_hardware()
        self.api.post(f"{self.path}/status/start")

    def stop(self, *, graceful: bool) -> None:
        if self.power() is Power.STOPPED:
            return
        if graceful:
            self.api.post(f"{self.path}/status/shutdown", timeout=SHUTDOWN_TIMEOUT, forceStop=True)
        else:
            self.api.post(f"{self.path}/status/stop")
        # For a VM that HA manages, the task only hands the request on.
        if self.ha_faults() and not eventually(lambda: self.power() is Power.STOPPED, timeout=HA_TIMEOUT, interval=0.5):
            raise UnreachableError(
                f"VM {self.id} still runs: HA manages it, and has not acted on the request to stop it",
                f"run `ha-manager remove vm:{self.id}` on the node, and try again",
            )

    def volume(self) -> str:
        return str(self.config()[hardware.DISK]).partition(",")[0]

    def disk_size(self) -> int:
        """In MiB."""
        return hardware.disk_size(self.config())

    def grow_disk(self, mib: int) -> None:
        self.api.put(f"{self.path}/resize", disk=hardware.DISK, size=format_size(mib).removesuffix("iB"))

    def snapshots(self) -> dict[str, dict[str, Any]]:
        """By name, oldest first, each with its `ancestors`. Proxmox lists them in no order, and counts in seconds."""
        taken = self._snapshot_entries()
        for entry in taken.values():
            entry["ancestors"], parent = [], entry.get("parent")
            while parent in taken and parent not in entry["ancestors"]:
                entry["ancestors"].append(parent)
                parent = taken[parent].get("parent")
        ordered = sorted(taken.values(), key=lambda entry: (entry.get("snaptime", 0), len(entry["ancestors"])))
        return {entry["name"]: entry for entry in ordered if not entry.get("snapstate")}

    def unfinished_snapshots(self) -> list[str]:
        """One that failed, or whose deletion did, stays in Proxmox's list. Nothing can go back to it."""
        return sorted(name for name, entry in self._snapshot_entries().items() if entry.get("snapstate"))

    def await_unlock(self) -> None:
        """Wait for a backup, and for this token's tasks, which outlive a command that was killed."""
        if (lock := self.config().get("lock")) in (None, "suspended"):  # A hibernated VM can be started and deleted.
            return
        if lock == "backup":
            self.api.await_backup(self.path)
        else:
            progress.say(f"VM {self.id} is locked ({lock}); waiting for its tasks.")
            eventually(lambda: not self.api.running_tasks(self._node, vmid=self.id), timeout=LOCK_TIMEOUT, interval=0.5)
        self.refuse_lock()

    def refuse_lock(self, why: str = "") -> None:
        """A task that fails at the disk leaves a lock that only root can lift."""
        if lock := self.config().get("lock"):
            again = "roll back again: its disk may be half reverted" if lock == "rollback" else "try again"
            fix = f"see the node's task log; once no task runs, run `qm unlock {self.id}` there, and {again}"
            raise FailedError(
                f"{why}VM {self.id} is locked ({lock})",
                "it is hibernated: run `agentvm start`, and try again" if lock == "suspended" else fix,
            ) from None

    def _update_hardware(self) -> None:
        """Give a VM that an earlier release made, or that has been rolled back, what a new one has."""
        self.keep_out_of_backups()
        if (config := self.config()).get("lock") == "suspended":
            return
        updates = {"boot": hardware.boot_order(config)} if config.get("boot") == f"order={hardware.DISK}" else {}
        cpu = hardware.properties(config.get("cpu", ""), first="cputype")
        if cpu == {"cputype": hardware.CPU} and (flags := self.cpu_flags()):
            updates["cpu"] = hardware.spelt(cpu | {"flags": ";".join(flags)})
        if updates := {key: value for key, value in updates.items() if value != config[key]}:
            self.configure(**updates)

    def _status(self) -> dict[str, Any]:
        return dict(self.api.get(f"{self.path}/status/current"))

    def _snapshot_entries(self) -> dict[str, dict[str, Any]]:
        return {entry["name"]: entry for entry in self.api.get(f"{self.path}/snapshot") if entry["name"] != "current"}

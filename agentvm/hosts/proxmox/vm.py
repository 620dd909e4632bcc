"""One VM on the node, whoever made it."""

from collections.abc import Iterable
from typing import Any

from agentvm.errors import FailedError
from agentvm.hosts.protocol import Power
from agentvm.hosts.proxmox import hardware, shares
from agentvm.hosts.proxmox.api import Api, ApiError
from agentvm.hosts.proxmox.firewall import Firewall
from agentvm.hosts.proxmox.tags import UNUSED, tags_of
from agentvm.spec.values import format_size
from agentvm.waiting import eventually

SHUTDOWN_TIMEOUT = 120

_MIB = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


class Vm:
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

    def tags(self) -> set[str]:
        return tags_of(self.config())

    def retag(self, tags: Iterable[str]) -> None:
        self.api.put(f"{self.path}/config", tags=";".join(sorted(tags)))

    def uuid(self) -> str | None:
        """New for each VM that is made or cloned, and kept by a rollback."""
        return hardware.properties(self.config().get("smbios1")).get("uuid")

    def power(self) -> Power:
        status = self.api.get(f"{self.path}/status/current")["status"]
        return Power.STOPPED if status == "stopped" else Power.RUNNING

    def has_pending_changes(self) -> bool:
        return any("pending" in entry or entry.get("delete") for entry in self.api.get(f"{self.path}/pending"))

    def share_faults(self) -> list[str]:
        return shares.faults(self.config())

    def drop_shares(self) -> None:
        """A running VM may keep them until it restarts. Some only root@pam can remove, and the VM is then left off."""
        if not (keys := ",".join(shares.given(self.config()))):
            return
        try:
            self.api.put(f"{self.path}/config", delete=keys)
        except ApiError as error:
            self.stop(graceful=True)
            raise FailedError(
                f"VM {self.id} has {keys}, which the stack does not declare, and stays off: {error.cause}",
                f"run `qm set {self.id} --delete {keys}` on the node, then `agentvm up`",
            ) from None

    def is_unused(self) -> bool:
        return UNUSED in self.tags() and self.power() is Power.STOPPED and not self.snapshots()

    def start(self) -> None:
        if UNUSED in (tags := self.tags()):
            self.retag(tags - {UNUSED})
        self.api.post(f"{self.path}/status/start")

    def stop(self, *, graceful: bool) -> None:
        if self.power() is Power.STOPPED:
            return
        if graceful:
            self.api.post(f"{self.path}/status/shutdown", timeout=SHUTDOWN_TIMEOUT, forceStop=True)
        else:
            self.api.post(f"{self.path}/status/stop")

    def destroy(self) -> None:
        """Its firewall goes with it."""
        self.stop(graceful=False)
        self.api.delete(self.path, purge=True)

    def volume(self) -> str:
        return str(self.config()[hardware.DISK]).partition(",")[0]

    def disk_size(self) -> int:
        """In MiB."""
        size = hardware.properties(self.config()[hardware.DISK])["size"]
        number = size.rstrip("KMGT")
        return int(float(number) * _MIB[size.removeprefix(number)])

    def grow_disk(self, mib: int) -> None:
        self.api.put(f"{self.path}/resize", disk=hardware.DISK, size=format_size(mib).removesuffix("iB"))

    def snapshots(self) -> dict[str, dict[str, Any]]:
        """By name, oldest first, each with its `ancestors`. Proxmox lists them in no order, and counts in seconds."""
        taken = {entry["name"]: entry for entry in self.api.get(f"{self.path}/snapshot") if entry["name"] != "current"}
        for entry in taken.values():
            entry["ancestors"], parent = [], entry.get("parent")
            while parent in taken and parent not in entry["ancestors"]:
                entry["ancestors"].append(parent)
                parent = taken[parent].get("parent")
        ordered = sorted(taken.values(), key=lambda entry: (entry.get("snaptime", 0), len(entry["ancestors"])))
        return {entry["name"]: entry for entry in ordered}

    def await_tasks(self, timeout: float) -> None:
        """Give this token's tasks on the VM that long to end."""
        eventually(lambda: not self.api.running_tasks(self._node, vmid=self.id), timeout=timeout, interval=0.5)

"""How a VM's configuration differs from what agentvm gives it. A setting that is not listed here is drift."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from agentvm.hosts.proxmox import drives, hardware, origin, tags
from agentvm.spec import Machine
from agentvm.spec.values import format_size
from agentvm.text import escaped

Config = Mapping[str, Any]

# Proxmox's own records, and what is the admin's to choose, since it gives a guest nothing.
HARMLESS = re.compile(
    r"digest|lock|meta|parent|vmgenid|vmstate|vmstatestorage|runningcpu|runningmachine|running-nets-host-mtu"
    r"|description|tags|protection|startup|keyboard|tablet|cpulimit|cpuunits|migrate_downtime|migrate_speed|unused\d+"
)
# These depend on the machine. `of_both` compares them, and the plugin puts them right.
_DECLARED = re.compile(r"name|cores|memory|template")

_REQUIRED = {"balloon": "0", "ostype": hardware.OS, "scsihw": hardware.CONTROLLER, "serial0": hardware.SERIAL}
# Proxmox's defaults, some of which the plugin writes out.
_DEFAULTS = {"acpi": "1", "bios": "seabios", "kvm": "1", "numa": "0", "onboot": "0", "reboot": "1", "sockets": "1"}
_HOTPLUG = {"network", "disk", "usb"}
# Changing these does nothing to a guest that runs.
_OUTSIDE_THE_GUEST = ("onboot", "hookscript")

_MEANINGS = {
    r"virtiofs\d+": "a shared folder",
    r"args": "further arguments for QEMU",
    r"hostpci\d+": "a PCI device of the node",
    r"usb\d+": "a USB device of the node",
    r"parallel\d+": "a parallel port of the node",
    r"serial\d+": "a serial port",
    r"ivshmem": "memory shared with the node",
    r"hookscript": "a script that runs as root on the node",
}


@dataclass(frozen=True)
class Difference:
    key: str
    text: str
    wanted: str | None  # The key's right value, or None if it should not be there.
    needs_restart: bool = True


@dataclass(frozen=True)
class _Options:
    """What may stand in one of Proxmox's property strings. The right-hand sides are patterns."""

    first: str  # The option whose name can be left out.
    required: Mapping[str, str]
    allowed: Mapping[str, str]

    def differences(self, key: str, value: object) -> Iterator[Difference]:
        found = hardware.properties(value, first=self.first)
        wrong = [name for name, setting in found.items() if not self._accepts(name, setting)]
        faults = [f"has {_shown(f'{name}={found[name]}')}" for name in wrong]
        faults += [f"lacks `{name}={setting}`" for name, setting in self.required.items() if name not in found]
        if faults:
            kept = {name: setting for name, setting in found.items() if name not in wrong} | dict(self.required)
            yield Difference(key, f"{key} {' and '.join(faults)}", hardware.spelt(kept) or None)

    def _accepts(self, name: str, setting: str) -> bool:
        patterns = [f"{known}=(?:{pattern})" for known, pattern in {**self.allowed, **self.required}.items()]
        return any(re.fullmatch(pattern, f"{name}={setting}") for pattern in patterns)


_ANY = ".*"
_OPTIONS = {
    "cpu": _Options("cputype", {"cputype": hardware.CPU}, {"flags": hardware.NO_NESTING}),
    "agent": _Options("enabled", {"enabled": "1"}, {"fstrim_cloned_disks": "[01]", "type": "virtio"}),
    "smbios1": _Options("uuid", {}, {"uuid": _ANY}),
    "vga": _Options("type", {}, {"type": "std|serial0|none", "memory": _ANY}),
    hardware.DISK: _Options(
        "file",
        hardware.DISK_OPTIONS,
        {"file": _ANY, "size": _ANY, "format": "raw|qcow2", "media": "disk", "aio": _ANY, "cache": "none"}
        | {"backup": "[01]", "replicate": "[01]", r"(?:m?bps|iops)\w*": _ANY},  # The last are limits on its speed.
    ),
    hardware.SEED: _Options("file", {"media": "cdrom"}, {"file": _ANY, "size": _ANY}),
}
# agentvm sets `link_down` itself, to cut off a guest that is not filtered.
_NIC = _Options("model", {}, dict.fromkeys([*hardware.NIC_OPTIONS, "link_down"], _ANY))


@dataclass(frozen=True)
class Summary:
    """The differences, sorted as a `Readback` has them."""

    faults: list[str]
    outside: list[str]
    sizes: list[str]


def of_both(machine: Machine, owner_tag: str, current: Config, pending: Config) -> Summary:
    """Compare the VM as it runs, and as it will next start, with the machine."""
    faults, outside, sizes = [], [], []
    for config in (current, pending):
        differences = of_any_vm(config)
        faults += _of_machine(machine, owner_tag, config) + [each.text for each in differences if each.needs_restart]
        outside += _of_name(machine, config) + [each.text for each in differences if not each.needs_restart]
        sizes += _of_size(machine, config)
    return Summary(*(list(dict.fromkeys(texts)) for texts in (faults, outside, sizes)))


def of_any_vm(config: Config) -> list[Difference]:
    """Return the differences that can be found, and put right, without knowing which machine the VM is."""
    # The builder has no guest agent to talk to.
    expected = {*_REQUIRED, "cpu", "boot", *([] if tags.BUILDER in tags.tags_of(config) else ["agent"])}
    keys = sorted(key for key in {*config, *expected} if not (HARMLESS.fullmatch(key) or _DECLARED.fullmatch(key)))
    found = [difference for key in keys for difference in _of_key(key, config)]
    # One that was made before its disk was kept out of backups has no note, and `up` or its next start sees to it.
    if origin.has_note(config) and hardware.is_backed_up(config):
        found.append(Difference(hardware.DISK, f"{hardware.DISK} is included in backups", None, needs_restart=False))
    return found


def _of_machine(machine: Machine, owner_tag: str, config: Config) -> list[str]:
    """Return the differences in the machine's NICs, and in what its two drives hold."""
    faults = hardware.nic_faults(machine, config)
    if not (disk := drives.volume(config.get(hardware.DISK, ""))):
        faults.append(f"{hardware.DISK}, its disk, is missing")
    elif machine.id and drives.belongs_elsewhere(disk, machine.id):
        faults.append(f"{hardware.DISK} is {_shown(disk)}, which is not this VM's own disk")
    seed = config.get(hardware.SEED)
    if drives.is_cd(seed) and drives.volume(seed) != "none" and not drives.is_seed(seed, owner_tag, machine.name):
        faults.append(f"{hardware.SEED} holds {_shown(drives.volume(seed))}, which is not this VM's seed")
    if config.get("template"):
        faults.append("it has been turned into a template")
    return faults


def _of_name(machine: Machine, config: Config) -> list[str]:
    is_right = config.get("name") == machine.name or tags.BUILDER in tags.tags_of(config)
    return [] if is_right else [f"name is {_shown(config.get('name', ''))}, not `{machine.name}`"]


def size_of(config: Config) -> dict[str, int | str]:
    cores, memory = _cores_and_memory(config)
    return {"cores": cores, "memory": format_size(memory), "disk": format_size(hardware.disk_size(config))}


def _cores_and_memory(config: Config) -> tuple[int, int]:
    return int(config.get("cores", 1)), int(hardware.properties(config.get("memory", 512), first="current")["current"])


def _of_size(machine: Machine, config: Config) -> list[str]:
    """Return the differences in size. Nothing says whether the node's side or the stack file was edited."""
    cores, memory = _cores_and_memory(config)
    faults = [f"cores is {cores} on the node, and {machine.cores} in the stack"] if cores != machine.cores else []
    if memory != machine.memory:
        faults.append(f"memory is {format_size(memory)} on the node, and {format_size(machine.memory)} in the stack")
    if (disk := hardware.disk_size(config)) and disk < machine.disk:
        faults.append(f"disk is {format_size(disk)} on the node, and {format_size(machine.disk)} in the stack")
    return faults


def _of_key(key: str, config: Config) -> Iterator[Difference]:
    value, inside = str(config.get(key, "")), key not in _OUTSIDE_THE_GUEST
    if drives.is_attached(key) and (key not in _OPTIONS or key in drives.added(config)):
        kind = "a CD drive with" if drives.is_cd(value) else "the disk"
        yield Difference(key, f"{key} ({kind} {_shown(drives.volume(value))}) is not in the stack", None)
    elif key in _OPTIONS:
        yield from _OPTIONS[key].differences(key, value)
    elif re.fullmatch(r"net\d+", key):
        if "virtio" in hardware.properties(value):  # Any other NIC is wrong as a whole, which `nic_faults` says.
            yield from _NIC.differences(key, value)
    elif key == "boot":
        if value not in (f"order={hardware.DISK}", hardware.BOOT):
            yield _wrong(key, value, hardware.boot_order(config))
    elif key == "hotplug":
        if value not in ("0", "1") and not set(value.split(",")) <= _HOTPLUG:
            yield Difference(key, f"hotplug is {_shown(value)}, which is more than Proxmox's default", None)
    elif wanted := (_REQUIRED | _DEFAULTS).get(key):
        if value != wanted:
            yield _wrong(key, value, wanted)
    else:
        meaning = next((f" ({text})" for pattern, text in _MEANINGS.items() if re.fullmatch(pattern, key)), "")
        yield Difference(key, f"{key}{meaning} is not in the stack", None, inside)


def _wrong(key: str, value: str, wanted: str) -> Difference:
    text = f"{key} is {_shown(value) if value else 'not set'}, and should be `{wanted}`"
    return Difference(key, text, wanted, key not in _OUTSIDE_THE_GUEST)


def _shown(value: object) -> str:
    return f"`{escaped(str(value).encode(), 100)}`"

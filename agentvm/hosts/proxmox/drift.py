"""Comparing a VM's configuration with what agentvm gives it. Any setting that is not listed here counts as drift."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from agentvm.hosts.proxmox import hardware, origin, tags
from agentvm.hosts.proxmox.api import Entry
from agentvm.spec import Machine
from agentvm.spec.values import format_size
from agentvm.text import escaped

# These keys are never drift: they are Proxmox's own bookkeeping, or settings that give a guest no more access.
HARMLESS = re.compile(
    r"digest|lock|meta|parent|vmgenid|vmstate|vmstatestorage|runningcpu|runningmachine|running-nets-host-mtu"
    r"|description|tags|protection|startup|keyboard|tablet|cpulimit|cpuunits|migrate_downtime|migrate_speed|unused\d+"
)
# These keys' values differ from machine to machine. `compare` checks them, and Pulumi's Proxmox plugin repairs them.
_MACHINE_SPECIFIC = re.compile(r"name|cores|memory|template")

_REQUIRED = {"balloon": "0", "ostype": hardware.OS, "scsihw": hardware.CONTROLLER, "serial0": hardware.SERIAL}
# Proxmox's default values. They can appear in a VM's configuration, since Pulumi's Proxmox plugin sets some explicitly.
_DEFAULTS = {"acpi": "1", "bios": "seabios", "kvm": "1", "numa": "0", "onboot": "0", "reboot": "1", "sockets": "1"}
_DEFAULT_HOTPLUG = {"network", "disk", "usb"}
# Changing these keys does not affect a running guest.
_NO_RESTART_KEYS = ("onboot", "hookscript")

_KEY_DESCRIPTIONS = {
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
    wanted: str | None  # The correct value, or None if the key should be deleted.
    needs_restart: bool = True


@dataclass(frozen=True)
class _PropertyRules:
    """The options that a setting such as `cpu` must have and may have, each with a regex for the option's value."""

    first: str  # The option that can be written as a bare value, without `name=`.
    required: Mapping[str, str]
    allowed: Mapping[str, str]

    def differences(self, key: str, value: object) -> Iterator[Difference]:
        found = hardware.parse_properties(value, first=self.first)
        wrong = [name for name, setting in found.items() if not self._allows_option(name, setting)]
        faults = [f"has {_quote(f'{name}={found[name]}')}" for name in wrong]
        faults += [f"lacks `{name}={setting}`" for name, setting in self.required.items() if name not in found]
        if faults:
            kept = {name: setting for name, setting in found.items() if name not in wrong} | dict(self.required)
            yield Difference(key, f"{key} {' and '.join(faults)}", hardware.format_properties(kept) or None)

    def _allows_option(self, name: str, setting: str) -> bool:
        patterns = [f"{known}=(?:{pattern})" for known, pattern in {**self.allowed, **self.required}.items()]
        return any(re.fullmatch(pattern, f"{name}={setting}") for pattern in patterns)


_ANY = ".*"
_PROPERTY_RULES = {
    "cpu": _PropertyRules("cputype", {"cputype": hardware.CPU}, {"flags": hardware.NO_NESTING}),
    "agent": _PropertyRules("enabled", {"enabled": "1"}, {"fstrim_cloned_disks": "[01]", "type": "virtio"}),
    "smbios1": _PropertyRules("uuid", {}, {"uuid": _ANY}),
    "vga": _PropertyRules("type", {}, {"type": "std|serial0|none", "memory": _ANY}),
    hardware.DISK: _PropertyRules(
        "file",
        hardware.DISK_OPTIONS,
        {"file": _ANY, "size": _ANY, "format": "raw|qcow2", "media": "disk", "aio": _ANY, "cache": "none"}
        | {"backup": "[01]", "replicate": "[01]", r"(?:m?bps|iops)\w*": _ANY},  # bps and iops are speed limits.
    ),
    hardware.SEED: _PropertyRules("file", {"media": "cdrom"}, {"file": _ANY, "size": _ANY}),
}
# `link_down` is allowed because agentvm sets it, to disconnect a guest whose firewall is not in force.
_NIC_RULES = _PropertyRules("model", {}, dict.fromkeys([*hardware.NIC_OPTIONS, hardware.LINK_DOWN], _ANY))


@dataclass(frozen=True)
class DriftSummary:
    """Messages that say how a VM's configuration differs from what the stack declares."""

    faults: list[str]  # Differences whose repair needs a restart.
    outside: list[str]  # Differences that can be repaired while the VM runs, such as a wrong name.
    sizes: list[str]  # Differences in cores, memory or disk size.


def compare(machine: Machine, owner_tag: str, current: Entry, pending: Entry) -> DriftSummary:
    """Compare the VM's running configuration, and the one for its next start, with what the stack declares."""
    faults, outside, sizes = [], [], []
    for config in (current, pending):
        differences = common_differences(config)
        faults += _device_faults(machine, owner_tag, config) + [each.text for each in differences if each.needs_restart]
        outside += _name_faults(machine, config) + [each.text for each in differences if not each.needs_restart]
        sizes += _size_faults(machine, config)
    return DriftSummary(*(list(dict.fromkeys(texts)) for texts in (faults, outside, sizes)))


def common_differences(config: Entry) -> list[Difference]:
    """Return the VM's differences from the settings that all of agentvm's VMs share."""
    # The builder has no guest agent.
    expected = {*_REQUIRED, "cpu", "boot", *([] if tags.BUILDER in tags.tags_of(config) else ["agent"])}
    keys = [key for key in {*config, *expected} if not (HARMLESS.fullmatch(key) or _MACHINE_SPECIFIC.fullmatch(key))]
    found = [difference for key in sorted(keys) for difference in _key_differences(key, config)]
    # A VM with no "Made as VM" note is from a release that left disks in backups, so that is not drift for such a VM.
    # Its disk is excluded from backups at the next `up` or start.
    if origin.find_note(config) and hardware.is_backed_up(config):
        found.append(Difference(hardware.DISK, f"{hardware.DISK} is included in backups", None, needs_restart=False))
    return found


def _device_faults(machine: Machine, owner_tag: str, config: Entry) -> list[str]:
    faults = hardware.nic_faults(machine, config)
    if not (disk := hardware.volume_of(config.get(hardware.DISK, ""))):
        faults.append(f"{hardware.DISK}, its disk, is missing")
    elif machine.id and hardware.belongs_elsewhere(disk, machine.id):
        faults.append(f"{hardware.DISK} is {_quote(disk)}, which is not this VM's own disk")
    seed = config.get(hardware.SEED)
    iso = hardware.volume_of(seed)
    if hardware.is_cd(seed) and iso != "none" and not hardware.is_seed(seed, owner_tag, machine.name):
        faults.append(f"{hardware.SEED} holds {_quote(iso)}, which is not this VM's seed")
    if config.get("template"):
        faults.append("it has been turned into a template")
    return faults


def _name_faults(machine: Machine, config: Entry) -> list[str]:
    is_right = config.get("name") == machine.name or tags.BUILDER in tags.tags_of(config)
    return [] if is_right else [f"name is {_quote(config.get('name', ''))}, not `{machine.name}`"]


def describe_size(config: Entry) -> dict[str, int | str]:
    cores, memory = _cores_and_memory(config)
    return {"cores": cores, "memory": format_size(memory), "disk": format_size(hardware.disk_size(config))}


def _cores_and_memory(config: Entry) -> tuple[int, int]:
    return int(config.get("cores", 1)), int(
        hardware.parse_properties(config.get("memory", 512), first="current")["current"]
    )


def _size_faults(machine: Machine, config: Entry) -> list[str]:
    """Describe each size that differs. Give both values, since either the VM or the stack may have been edited."""
    cores, memory = _cores_and_memory(config)
    faults = [f"cores is {cores} on the node, and {machine.cores} in the stack"] if cores != machine.cores else []
    if memory != machine.memory:
        faults.append(f"memory is {format_size(memory)} on the node, and {format_size(machine.memory)} in the stack")
    if (disk := hardware.disk_size(config)) and disk < machine.disk:
        faults.append(f"disk is {format_size(disk)} on the node, and {format_size(machine.disk)} in the stack")
    return faults


def _key_differences(key: str, config: Entry) -> Iterator[Difference]:
    value, needs_restart = str(config.get(key, "")), key not in _NO_RESTART_KEYS
    if hardware.is_drive_key(key) and (key not in _PROPERTY_RULES or key in hardware.added_disks(config)):
        kind = "a CD drive with" if hardware.is_cd(value) else "the disk"
        yield Difference(key, f"{key} ({kind} {_quote(hardware.volume_of(value))}) is not in the stack", None)
    elif key in _PROPERTY_RULES:
        yield from _PROPERTY_RULES[key].differences(key, value)
    elif hardware.is_nic_key(key):
        if "virtio" in hardware.parse_properties(value):  # `nic_faults` reports a NIC of any other model.
            yield from _NIC_RULES.differences(key, value)
    elif key == "boot":
        if value not in (f"order={hardware.DISK}", hardware.BOOT):
            yield _wrong_value(key, value, hardware.boot_order(config))
    elif key == "hotplug":
        if value not in ("0", "1") and not set(value.split(",")) <= _DEFAULT_HOTPLUG:
            yield Difference(key, f"hotplug is {_quote(value)}, which is more than Proxmox's default", None)
    elif wanted := (_REQUIRED | _DEFAULTS).get(key):
        if value != wanted:
            yield _wrong_value(key, value, wanted)
    else:
        meaning = next((f" ({text})" for pattern, text in _KEY_DESCRIPTIONS.items() if re.fullmatch(pattern, key)), "")
        yield Difference(key, f"{key}{meaning} is not in the stack", None, needs_restart)


def _wrong_value(key: str, value: str, wanted: str) -> Difference:
    text = f"{key} is {_quote(value) if value else 'not set'}, and should be `{wanted}`"
    return Difference(key, text, wanted, key not in _NO_RESTART_KEYS)


def _quote(value: object) -> str:
    return f"`{escaped(str(value).encode(), 100)}`"

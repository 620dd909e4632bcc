"""Parsing of a NIC's line in a VM's configuration, such as `virtio=BC:24:11:00:02:10,bridge=vmbr0,firewall=1`."""

import re
from typing import NamedTuple

from agentvm.errors import InputError
from agentvm.policy.evaluator.lines import Line, as_latin1, quote

FILTERED_NIC = "virtio,firewall=1"

_MODEL = re.compile(r"e1000(-8254[045][a-z]{2}|e)?|i825(51|57b|59er)|ne2k_(isa|pci)|pcnet|rtl8139|virtio|vmxnet3")
_MAC = re.compile(r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}")
_KEYS = ("model", "macaddr", "bridge", "firewall", "link_down", "mtu", "queues", "rate", "tag", "trunks")
_BOOLEANS = dict.fromkeys(("1", "on", "yes", "true"), True) | dict.fromkeys(("0", "off", "no", "false"), False)
_PLACEHOLDER_MAC = "02:00:00:00:00:00"


class NicConfig(NamedTuple):
    name: str
    line: Line
    mac: bytes
    firewall: bool

    @property
    def link_local(self) -> int:
        """The NIC's link-local IPv6 address. Proxmox derives it from the MAC, and always allows it as a source."""
        interface = bytes([self.mac[0] ^ 2]) + self.mac[1:3] + b"\xff\xfe" + self.mac[3:]
        return 0xFE80 << 112 | int.from_bytes(interface)


def parse_nic(name: str, text: str) -> NicConfig:
    def invalid(cause: str) -> InputError:
        fix = "give it as `qm config` prints it, such as virtio=BC:24:11:00:02:10,bridge=vmbr0,firewall=1"
        return InputError(f"{name}: {cause}", fix)

    if not re.fullmatch(r"net([12]?[0-9]|3[01])", name):
        raise InputError(f"{quote(name)} is not the name of a NIC", "use net0 to net31")
    values: dict[str, str] = {}
    for item in filter(None, text.strip().split(",")):
        key, equals, value = item.partition("=")
        if _MODEL.fullmatch(key):
            pairs = {"model": key} | ({"macaddr": value} if equals else {})
        elif key in _KEYS and value:
            pairs = {key: value}
        else:
            raise invalid(f"{quote(item)} is not a setting of a VM's NIC")
        if pairs.keys() & values.keys():
            raise invalid(f"{quote(key)} is given twice")
        values |= pairs
    if not values:
        raise invalid("has no settings")
    if not _MAC.fullmatch(mac := values.get("macaddr", _PLACEHOLDER_MAC)):
        raise invalid(f"{quote(mac)} is not a MAC address")
    if (firewall := _BOOLEANS.get(values.get("firewall", "0").lower())) is None:
        raise invalid("`firewall` is neither 0 nor 1")
    return NicConfig(name, Line(name, 1, as_latin1(text)), bytes.fromhex(mac.replace(":", "")), firewall)

"""What a VM can be given of the node's own: a way round the firewall, so no machine of ours has any."""

import re
from collections.abc import Mapping
from typing import Any

_KINDS = {
    r"virtiofs\d+": "a shared folder",
    r"args": "further arguments for QEMU",
    r"hostpci\d+": "a PCI device of the node",
    r"usb\d+": "a USB device of the node",
    r"parallel\d+": "a parallel port of the node",
    r"ivshmem": "memory shared with the node",
}


def given(config: Mapping[str, Any]) -> dict[str, str]:
    """Their keys in a VM's configuration, each with what it is."""
    return {key: what for key in sorted(config) for pattern, what in _KINDS.items() if re.fullmatch(pattern, key)}


def faults(config: Mapping[str, Any]) -> list[str]:
    return [f"{key} ({what}) is not in the stack" for key, what in given(config).items()]

"""Telling a VM that a stack made from the owner's copy of it, which has the same tags."""

import re
from collections.abc import Mapping
from typing import Any

from agentvm.hosts.proxmox import drives, hardware, tags
from agentvm.spec.machine import MAC_PREFIX

IMAGE_NAME = "agentvm-image"
TEMPLATE_NAME = "agentvm-template"
WITNESS_NAME = "agentvm.witness"  # No guest's name has a dot.
FIRST_WITNESS_ID = 900_000_000

_NOTE = re.compile(r"Made as VM (\d+) by (agentvm-\w+)")


def note(owner_tag: str, vmid: int) -> str:
    """Return what a VM is born with in its notes. A copy keeps the text, and gets another id."""
    return f"Made as VM {vmid} by {owner_tag}"


def has_note(config: Mapping[str, Any]) -> bool:
    return bool(_noted(config))


def is_original(vmid: int, config: Mapping[str, Any], *, declared: bool) -> bool:
    """Judge a VM that has the stack's tag. `declared` says that the stack asks for it by this id.

    Without a note, it goes by what cloning changes: the name, the MAC address, and being a template.
    """
    roles, name = tags.tags_of(config), config.get("name")
    if name == WITNESS_NAME:  # It is cloned with the template's note, and then keeps its keys there.
        return vmid >= FIRST_WITNESS_ID
    if noted := _noted(config):
        return int(noted[1]) == vmid
    if tags.BUILDER in roles:
        return name == IMAGE_NAME
    if roles & {tags.IMAGE, tags.TEMPLATE}:
        return name in (IMAGE_NAME, TEMPLATE_NAME) and bool(config.get("template"))
    if hardware.properties(config.get("net0")).get("virtio", "").upper().startswith(MAC_PREFIX):
        return True
    # Somebody may have edited the NIC of our own guest, which is drift.
    return declared and any(drives.is_seed(config.get(hardware.SEED), tag, str(name)) for tag in roles)


def has_lost_its_tag(owner_tag: str, vmid: int, config: Mapping[str, Any]) -> bool:
    """Judge a VM that lacks the stack's tag. The answer is only ever used to name it."""
    if noted := _noted(config):
        return (int(noted[1]), noted[2]) == (vmid, owner_tag)
    return drives.is_seed(config.get(hardware.SEED), owner_tag, str(config.get("name")))


def _noted(config: Mapping[str, Any]) -> re.Match[str] | None:
    return _NOTE.search(str(config.get("description", "")))

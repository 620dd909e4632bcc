"""Recognising the VMs that a stack made, from two lines in their descriptions.

The origin note ("Made as VM ...") tells a stack's VM from a clone that the admin made of it. A clone has the same tags
and the same note, but its VMID differs from the one in the note.

The pending-tags line covers the time between a VM's creation and its tagging. Proxmox checks a create call's tags
before the VM joins its pool, so a token that is confined to the pool can tag the VM only afterwards.
"""

import re
from collections.abc import Iterable

from agentvm.hosts.proxmox import hardware, tags
from agentvm.hosts.proxmox.api import Entry
from agentvm.spec.machine import MAC_PREFIX

IMAGE_NAME = "agentvm-image"
TEMPLATE_NAME = "agentvm-template"
WITNESS_NAME = "agentvm.witness"  # No guest can have this name, since it contains a dot.
FIRST_WITNESS_ID = 900_000_000

_ORIGIN_NOTE = re.compile(r"Made as VM (\d+) by (agentvm-\w+)")

_PENDING_TAGS_LINE = "agentvm is making VM {vmid} and will tag it {tags}"


def note(owner_tag: str, vmid: int) -> str:
    return f"Made as VM {vmid} by {owner_tag}"


def is_original(vmid: int, config: Entry, *, declared: bool) -> bool:
    """Return whether a VM with the stack's tag is not a clone. `declared` is whether the stack file names this VMID.

    Without a "Made as VM" note, this goes by what cloning changes: the name, the MAC address and the template flag.
    """
    roles, name = tags.tags_of(config), config.get("name")
    if name == WITNESS_NAME:  # The witness VM has no "Made as VM" note: its description holds its SSH keys.
        return is_original_witness(vmid, config)
    if match := find_note(config):
        return int(match[1]) == vmid
    if tags.BUILDER in roles:
        return name == IMAGE_NAME
    if roles & {tags.IMAGE, tags.TEMPLATE}:
        return name in (IMAGE_NAME, TEMPLATE_NAME) and bool(config.get("template"))
    if hardware.parse_properties(config.get("net0")).get("virtio", "").upper().startswith(MAC_PREFIX):
        return True
    # The stack's own guest may have had its MAC address edited. In that case its seed ISO identifies it.
    return declared and any(hardware.is_seed(config.get(hardware.SEED), tag, str(name)) for tag in roles)


def is_original_witness(vmid: int, entry: Entry) -> bool:
    """Return whether a VM with the stack's tag is its witness. A listing's entry is enough to tell."""
    return entry.get("name") == WITNESS_NAME and vmid >= FIRST_WITNESS_ID


def has_lost_its_tag(owner_tag: str, vmid: int, config: Entry) -> bool:
    """Return whether a VM without the stack's tag was made by the stack. Only error messages rely on this."""
    if match := find_note(config):
        return (int(match[1]), match[2]) == (vmid, owner_tag)
    return hardware.is_seed(config.get(hardware.SEED), owner_tag, str(config.get("name")))


def find_note(config: Entry) -> re.Match[str] | None:
    return _ORIGIN_NOTE.search(str(config.get("description", "")))


def pending_tags_line(vmid: int, vm_tags: Iterable[str]) -> str:
    return _PENDING_TAGS_LINE.format(vmid=vmid, tags=";".join(sorted(vm_tags)))


def pending_tags(vmid: int, config: Entry) -> set[str]:
    found = _find_pending_tags(vmid, config)
    return set(found[1].split(";")) if found else set()


def pending_tag_settings(vmid: int, config: Entry) -> dict[str, str]:
    """Return the API settings that move a new VM's pending tags from its description to its tags, or {} if none."""
    if not (line := _find_pending_tags(vmid, config)):
        return {}
    rest = config["description"].replace(line[0], "").strip()
    return {"tags": line[1]} | ({"description": rest} if rest else {"delete": "description"})


def _find_pending_tags(vmid: int, config: Entry) -> re.Match[str] | None:
    pattern = _PENDING_TAGS_LINE.format(vmid=vmid, tags=r"(\S+)")
    return None if config.get("tags") else re.search(f"^{pattern}$", str(config.get("description", "")), re.MULTILINE)

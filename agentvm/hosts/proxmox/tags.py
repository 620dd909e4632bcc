"""The Proxmox tags that say which stack owns a VM, and what the VM is for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

BUILDER = "builder"
IMAGE = "image"
TEMPLATE = "template"
GUEST = "guest"
GATEWAY = "gateway"
WITNESS = "witness"
# A VM has this tag from its creation until just before its first start, so it is known to hold no work.
UNUSED = "unused"

NOBODY = ""  # An owner id that matches no VM.


def owner_tag(owner: str) -> str:
    return f"agentvm-{owner}"


def recipe_tag(digest: str) -> str:
    return f"recipe-{digest}"


def recipe_of(tags: Iterable[str]) -> str | None:
    return min((tag.removeprefix("recipe-") for tag in tags if re.fullmatch(r"recipe-[0-9a-f]+", tag)), default=None)


def tags_of(vm: Mapping[str, Any]) -> set[str]:
    """Return the tags in a VM's configuration, or in its entry in a listing."""
    return set(re.findall(r"[^;,\s]+", str(vm.get("tags", ""))))

"""The tags that say whose a VM is, and what it is for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

BUILDER = "builder"
IMAGE = "image"
TEMPLATE = "template"
GUEST = "guest"
GATEWAY = "gateway"
WITNESS = "witness"
# A VM is born with it, and loses it before it first starts. Only such a VM is known to hold no work.
UNUSED = "unused"

NOBODY = ""  # An owner that has made nothing.


def owner_tag(owner: str) -> str:
    return f"agentvm-{owner}"


def recipe_tag(digest: str) -> str:
    return f"recipe-{digest}"


def recipe_of(tags: Iterable[str]) -> str | None:
    return min((tag.removeprefix("recipe-") for tag in tags if re.fullmatch(r"recipe-[0-9a-f]+", tag)), default=None)


def tags_of(vm: Mapping[str, Any]) -> set[str]:
    """Of a VM's configuration, or of its entry in a listing."""
    return set(re.findall(r"[^;,\s]+", str(vm.get("tags", ""))))

"""How a VM is known to be the stack's between its creation and its tags.

Proxmox checks the tags of a create call before the VM has joined its pool, so a token that is confined to the pool
cannot give any. The VM is made with a line in its description that promises them, and is tagged next. The line has
the VM's id, so a clone that copies it is promised nothing.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from agentvm.hosts.proxmox.api import Api

_PROMISE = "agentvm is making VM {vmid} and will tag it {tags}"


def promise(vmid: int, tags: Iterable[str]) -> str:
    return _PROMISE.format(vmid=vmid, tags=";".join(sorted(tags)))


def promised_tags(vmid: int, config: Mapping[str, Any]) -> set[str]:
    found = _promise_in(vmid, config)
    return set(found[1].split(";")) if found else set()


def tag(api: Api, path: str, vmid: int) -> None:
    """Give the VM at this path the tags that it was promised, if it still lacks them."""
    config = api.get(f"{path}/config")
    if found := _promise_in(vmid, config):
        rest = config["description"].replace(found[0], "").strip()
        notes = {"description": rest} if rest else {"delete": "description"}
        api.put(f"{path}/config", tags=found[1], **notes)


def _promise_in(vmid: int, config: Mapping[str, Any]) -> re.Match[str] | None:
    pattern = _PROMISE.format(vmid=vmid, tags=r"(\S+)")
    return None if config.get("tags") else re.search(f"^{pattern}$", str(config.get("description", "")), re.MULTILINE)

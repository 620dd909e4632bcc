"""The part of a guest's payload that cloud-init/guest/home installs."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path

from agentvm import data, templates
from agentvm.project import dotfiles

NEUTRAL_AUTHOR = "agentvm <agentvm@invalid>"


def home_files(guest: str, entries: Iterable[str], project: Path, author: str | None) -> dict[str, str]:
    copies = {
        str(place): {"content": base64.b64encode(file.content).decode(), "executable": file.executable}
        for place, file in dotfiles.gather(guest, entries, project).items()
    }
    quoted = (author or NEUTRAL_AUTHOR).replace("\\", "\\\\").replace('"', '\\"')
    name, _, address = quoted.removesuffix(">").partition(" <")
    return {
        "home/copies.json": json.dumps(copies, sort_keys=True),
        "home/gitconfig": templates.render(data.CLOUD_INIT / "guest/home/gitconfig.j2", name=name, address=address),
    }

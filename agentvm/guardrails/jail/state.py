"""Claude Code's state. The jail has its own for each project, so nothing written there is ever read outside.

The user's settings are laid over it read-only.
"""

import hashlib
import json
import os
from pathlib import Path

import platformdirs

from agentvm.guard.policy import claude_directory
from agentvm.guardrails.jail import hostile, sign_in
from agentvm.guardrails.jail.view import Mount, View, links_in

# What the user has none of is there all the same, empty, so that one jail cannot make it for the next.
SETTINGS_FILES = {"settings.json": b"{}\n", "settings.local.json": b"{}\n", "CLAUDE.md": b""}
SETTINGS_DIRECTORIES = ("agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills")

# Of .claude.json, these are the user's at every start. The rest is copied once, and is the jail's from then on.
_USERS_KEYS = ("mcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers", "allowedTools")


def root() -> Path:
    return platformdirs.user_state_path("agentvm").resolve() / "jail"


def directory(project: Path) -> Path:
    """Its `claude` is what the jail has. The rest is out of the jail's sight."""
    return root() / "projects" / hashlib.sha256(bytes(project)).hexdigest()[:16]


def mount(view: View, own: Path, point: Path) -> list[Path]:
    """Put `own` at `point`, and return the links that the user's settings hold or are."""
    view.mounts[point] = Mount("write", own)
    empty = {name: Mount("data", content=content) for name, content in SETTINGS_FILES.items()}
    empty |= dict.fromkeys(SETTINGS_DIRECTORIES, Mount("sealed"))
    links = []
    for name in [*empty, "keybindings.json"]:
        users = claude_directory() / name
        if users.exists():
            view.mounts[point / name] = Mount("read", users.resolve())
        elif name in empty:
            view.mounts[point / name] = empty[name]
        links += [users, *links_in(users)]
    return links


def clear_mount_points(view: View, own: Path, point: Path) -> None:
    """bubblewrap would follow a link that an earlier jail left where it is about to mount."""
    for path, mounted in view.mounts.items():
        if point not in path.parents:
            continue
        is_directory = mounted.kind == "sealed" or bool(mounted.source and mounted.source.is_dir())
        inner = path.relative_to(point)
        for part in [*reversed(inner.parents[:-1]), inner]:
            left = own / part
            if left.is_symlink() or (left.exists() and left.is_dir() != (is_directory or part != inner)):
                hostile.remove(left)


def write_preferences(own: Path, project: Path) -> None:
    """Give .claude.json the user's first-run answers and MCP servers, but not their account or other projects."""
    users_file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"
    users = hostile.parse_object(hostile.read(users_file.resolve()))
    jails = hostile.parse_object(hostile.read(own / ".claude.json"))

    def merged(theirs: dict[str, object], ours: dict[str, object]) -> dict[str, object]:
        return theirs | {key: value for key, value in ours.items() if key not in _USERS_KEYS}

    entries = [hostile.as_object(hostile.as_object(side.get("projects")).get(str(project))) for side in (users, jails)]
    preferences = merged({key: value for key, value in users.items() if key not in sign_in.ACCOUNT_KEYS}, jails)
    preferences["projects"] = {str(project): merged(*entries)}
    preferences.pop("githubRepoPaths", None)
    hostile.write(own / ".claude.json", json.dumps(preferences, indent=2))

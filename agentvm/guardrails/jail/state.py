"""The jail's ~/.claude: a separate directory for each project, with the user's settings mounted read-only inside it.

Only the jailed Claude Code reads this directory, and it signs in separately. It never gets a copy of the user's
sign-in: refreshing a token invalidates the old one, so a jail with a copy could sign the user out.
"""

import hashlib
import os
from pathlib import Path

import platformdirs

from agentvm import formats, progress
from agentvm.exposure import real_path, reason_not_to_share
from agentvm.guard.policy import claude_directory
from agentvm.guardrails.jail import untrusted
from agentvm.guardrails.jail.view import JailMount, View, links_in

# If ~/.claude lacks one of these, the jail gets an empty read-only one, so it cannot create one that later jails load.
SETTINGS_FILES = {"settings.json": b"{}\n", "settings.local.json": b"{}\n", "CLAUDE.md": b""}
SETTINGS_DIRECTORIES = ("agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills")

# These keys of .claude.json are reset to the user's values at every start. The jail keeps its changes to other keys.
_KEYS_RESET_AT_START = ("mcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers", "allowedTools")
_SIGN_IN_KEYS = {".credentials.json": ("claudeAiOauth",), ".claude.json": ("oauthAccount", "primaryApiKey")}


def root() -> Path:
    return platformdirs.user_state_path("agentvm").resolve() / "jail"


def _state_directory(project: Path) -> Path:
    return root() / "projects" / hashlib.sha256(bytes(project)).hexdigest()[:16] / "claude"


def mount(view: View, project: Path, mount_point: Path) -> None:
    """Mount the project's state directory at `mount_point`, and the user's settings read-only inside it."""
    view.mounts[mount_point] = JailMount("write", _state_directory(project))
    empty = {name: JailMount("data", content=content) for name, content in SETTINGS_FILES.items()}
    empty |= dict.fromkeys(SETTINGS_DIRECTORIES, JailMount("sealed"))
    settings = [claude_directory() / name for name in (*empty, "keybindings.json")]
    for path in settings:
        if path.exists():
            view.mounts[mount_point / path.name] = JailMount("read", path.resolve())
        elif path.name in empty:
            view.mounts[mount_point / path.name] = empty[path.name]
    # Protect the real files too: settings often link into a dotfiles repository, which may be the writable project.
    for path in settings:
        view.protect(path)
        for link in links_in(path):
            view.protect(link)
            if not reason_not_to_share(link):
                view.allow_read(real_path(link.parent) / link.readlink())


def initialize(view: View, project: Path, mount_point: Path) -> None:
    """Create the project's state directory if needed, and get it ready for a jail to start."""
    root().mkdir(mode=0o700, parents=True, exist_ok=True)
    formats.directory(root())
    directory = _state_directory(project)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _clear_mount_points(view, directory, mount_point)
    _remove_copied_sign_in(directory)
    _write_preferences(directory, project)


def _clear_mount_points(view: View, directory: Path, mount_point: Path) -> None:
    """Delete links (bwrap would follow them) and files of the wrong type that an earlier jail left at mount points."""
    for path, mounted in view.mounts.items():
        if mount_point not in path.parents:
            continue
        is_directory = mounted.kind == "sealed" or bool(mounted.source and mounted.source.is_dir())
        relative = path.relative_to(mount_point)
        for part in [*reversed(relative.parents[:-1]), relative]:
            existing, wants_directory = directory / part, is_directory or part != relative
            if existing.is_symlink() or (existing.exists() and existing.is_dir() != wants_directory):
                untrusted.remove(existing)


def _remove_copied_sign_in(directory: Path) -> None:
    """Delete the copy of the user's sign-in that agentvm 0.1.0 put here. That version also left a marker file."""
    markers = [marker for marker in map(directory.with_name, ("sign-in", "sign-in.lock")) if marker.exists()]
    if not markers:
        return
    for name, keys in _SIGN_IN_KEYS.items():
        if content := untrusted.parse_json_object(untrusted.read(directory / name)):
            untrusted.write_json(directory / name, _without_keys(content, keys))
    for marker in markers:
        marker.unlink(missing_ok=True)
    progress.say("The jail no longer has a copy of your sign-in. Sign in there with /login.")


def _write_preferences(directory: Path, project: Path) -> None:
    """Copy the user's preferences and MCP servers to .claude.json, but not their account or other projects."""
    user_file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"
    user = untrusted.parse_json_object(untrusted.read(user_file.resolve()))
    jail = untrusted.parse_json_object(untrusted.read(directory / ".claude.json"))
    user_project, jail_project = (
        untrusted.dict_or_empty(untrusted.dict_or_empty(side.get("projects")).get(str(project)))
        for side in (user, jail)
    )
    preferences = _without_keys(user, _SIGN_IN_KEYS[".claude.json"]) | _without_keys(jail, _KEYS_RESET_AT_START)
    preferences["projects"] = {str(project): user_project | _without_keys(jail_project, _KEYS_RESET_AT_START)}
    preferences.pop("githubRepoPaths", None)
    untrusted.write_json(directory / ".claude.json", preferences)


def _without_keys(content: dict[str, object], keys: tuple[str, ...]) -> dict[str, object]:
    return {key: value for key, value in content.items() if key not in keys}

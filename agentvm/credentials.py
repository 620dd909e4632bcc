"""Recognizes credentials by their path or their contents. This catches mistakes, but cannot find every secret."""

import os
import re
from pathlib import Path, PurePath

from agentvm.guard import policy
from agentvm.secret_patterns import identify_by_content as identify_by_content

# The guard hook does not block these paths, as an agent has its own. But never share the user's with a guest or jail.
_NEVER_SHARED = {
    "a shell's history": ".bash_history .zsh_history",
    "Claude Code's sign-in": ".credentials.json",
    "Claude Code's history": ".claude/history.jsonl .claude/projects .claude/shell-snapshots",
    "Codex's history": ".codex/history.jsonl .codex/sessions .codex/shell_snapshots",
    "OpenCode's history": ".local/share/opencode",
    "agentvm's or Pulumi's keys and state": ".agentvm .pulumi .local/share/agentvm .local/state/agentvm",
}
# These paths are matched in any directory, because a dotfiles repository uses the same names as a home directory.
_KIND_BY_PATH = {
    place.rstrip("/"): kind
    for table in (policy.CREDENTIALS, policy.WORKSTATION_CREDENTIALS, _NEVER_SHARED)
    for kind, places in table.items()
    for place in places.split()
}
_PRIVATE_KEY_NAME = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|ppk|jks|kdbx)")


def identify_by_path(path: PurePath) -> str | None:
    """Return the kind of credential if the path is a known credential file or is in such a directory, or else None."""
    # Compare in lower case, because file names on macOS are not case-sensitive.
    full_path, name = f"/{path.as_posix()}/".lower(), path.name.lower()
    for place, kind in _KIND_BY_PATH.items():
        if f"/{place.lower()}/" in full_path:
            return kind
    if policy.is_env_file(name):
        return "a file of secret variables"
    return "a private key" if _PRIVATE_KEY_NAME.fullmatch(name) else None


def real_credential_paths(home: Path) -> dict[Path, str]:
    """Map each known credential path in `home` to its kind. Paths are resolved, since ~/.aws could be a symlink."""
    return {Path(os.path.realpath(home / place)): kind for place, kind in _KIND_BY_PATH.items()}

"""Recognizes credentials by their path or their contents. This catches mistakes, but cannot find every secret."""

import os
import re
from pathlib import Path, PurePath

from agentvm.guard import policy

# The guard hook does not block these paths, as an agent has its own. But never share the user's with a guest or jail.
_NEVER_SHARED = {
    "a shell's history": ".bash_history .zsh_history",
    "Claude Code's sign-in": ".credentials.json",
    "Claude Code's history": ".claude/history.jsonl .claude/projects .claude/shell-snapshots",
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
_SECRET_PATTERNS = {
    # The pattern requires the key's body too, because documentation may mention the BEGIN line alone.
    "a private key": rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----(?s:.){0,300}?[A-Za-z0-9+/]{40}"
    rb"|AGE-SECRET-KEY-1[A-Z0-9]{50}|PuTTY-User-Key-File-\d:",
    "an Anthropic key or token": rb"sk-ant-[a-z]{2,8}\d\d-[\w-]{16}",
    "a GitHub token": rb"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}",
    "a GitLab token": rb"glpat-[\w-]{20}",
    "an AWS key": rb"\b(AKIA|ASIA)(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b",
    "a Proxmox token": rb"![\w.-]{1,64}=[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "a registry's token": rb"(:|(?m:^))_(authToken|auth|password)[ \t]*=[ \t]*[\"']?[^\s$\"'<]"
    rb"|npmAuthToken:[ \t]*[\"']?[^\s$\"'<]|npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{40}",
    "an API token": rb"\b(sk-(proj|svcacct)-[\w-]{30}|[sr]k_live_\w{20}|xox[abeprs]-\d[\w-]{20}|AIza[\w-]{35}"
    rb"|hf_[A-Za-z0-9]{34}|pul-[0-9a-f]{40})",
    "a URL with a password": rb"https?://[\w.%+-]{1,100}:[\w.%+=~-]{12,300}@",
}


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


def identify_by_content(content: bytes) -> str | None:
    """Return the kind and line number of a secret in the content, or None. The secret itself is never returned."""
    for kind, pattern in _SECRET_PATTERNS.items():
        if match := re.search(pattern, content):
            line = content.count(b"\n", 0, match.start()) + 1
            return f"{kind} on line {line}"
    return None

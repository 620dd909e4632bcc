"""Telling a credential by its path or its content. It catches mistakes, and cannot know every secret."""

import os
import re
from pathlib import Path, PurePath

from agentvm.guard import policy

# Beyond the guard's lists: ordinary work needs these where they are, and still none may go to a guest or a jail.
_IN_USE = {
    "a shell's history": ".bash_history .zsh_history",
    "Claude Code's sign-in": ".credentials.json",
    "Claude Code's history": ".claude/history.jsonl .claude/projects .claude/shell-snapshots",
    "agentvm's or Pulumi's keys and state": ".agentvm .pulumi .local/share/agentvm .local/state/agentvm",
}
# Wherever they are: a dotfiles repository has the same names as a home directory.
_PLACES = {
    place.rstrip("/"): kind
    for table in (policy.CREDENTIALS, policy.WORKSTATION_CREDENTIALS, _IN_USE)
    for kind, places in table.items()
    for place in places.split()
}
_PRIVATE_KEY = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|ppk|jks|kdbx)")
_CONTENTS = {
    # With its body, since a skill may well speak of the heading.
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


def by_name(path: PurePath) -> str | None:
    """What it is, if the path is a credential or lies inside a directory of them."""
    # macOS opens a file under any letter case.
    spelled, name = f"/{path.as_posix()}/".lower(), path.name.lower()
    for place, kind in _PLACES.items():
        if f"/{place.lower()}/" in spelled:
            return kind
    if policy.is_env_file(name):
        return "a file of secret variables"
    return "a private key" if _PRIVATE_KEY.fullmatch(name) else None


def real_places(home: Path) -> dict[Path, str]:
    """Where the user's credentials really are: ~/.aws may be a link to a directory of any name."""
    return {Path(os.path.realpath(home / place)): kind for place, kind in _PLACES.items()}


def by_content(content: bytes) -> str | None:
    """What it holds and where, and never the secret itself."""
    for kind, pattern in _CONTENTS.items():
        if found := re.search(pattern, content):
            line = content.count(b"\n", 0, found.start()) + 1
            return f"{kind} on line {line}"
    return None

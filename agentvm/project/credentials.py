"""Telling a credential by its path or its content. It catches mistakes, and cannot know every secret."""

import os
import re
from pathlib import Path, PurePath

# Wherever they are: a dotfiles repository has the same names as a home directory.
_PLACES = {
    "SSH's keys and settings": ".ssh",
    "a key ring": ".gnupg .password-store .local/share/keyrings Library/Keychains .config/sops .config/op",
    "a cloud's credentials": ".aws .azure .kube .oci .config/gcloud .config/doctl .config/rclone .s3cfg .vault-token"
    " .terraform.d/credentials.tfrc.json",
    "a forge's credentials": ".config/gh .config/glab-cli .config/hub .git-credentials .config/git/credentials",
    "a registry's credentials": ".docker/config.json .config/containers/auth.json .pypirc .gem/credentials"
    " .cargo/credentials .cargo/credentials.toml .cache/huggingface/token",
    "a file of passwords": ".netrc _netrc .authinfo .pgpass .my.cnf",
    "a shell's history": ".bash_history .zsh_history",
    "Claude Code's sign-in or history": ".claude.json .claude.json.backup .credentials.json .claude/backups"
    " .claude/history.jsonl .claude/projects .claude/shell-snapshots",
    "another agent's sign-in": ".codex/auth.json .config/github-copilot",
    "agentvm's or Pulumi's keys and state": ".agentvm .pulumi .local/share/agentvm .local/state/agentvm",
}
_NAMES = {
    "a file of secret variables": re.compile(r"\.env(\.(?!example$|sample$|template$).+)?"),
    "a private key": re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|ppk|jks|kdbx)"),
}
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
    spelled = f"/{path.as_posix()}/".lower()
    for kind, places in _PLACES.items():
        if any(f"/{place.lower()}/" in spelled for place in places.split()):
            return kind
    return next((kind for kind, pattern in _NAMES.items() if pattern.fullmatch(path.name.lower())), None)


def real_places(home: Path) -> dict[Path, str]:
    """Where the user's credentials really are: ~/.aws may be a link to a directory of any name."""
    return {Path(os.path.realpath(home / place)): kind for kind, places in _PLACES.items() for place in places.split()}


def by_content(content: bytes) -> str | None:
    """What it holds and where, and never the secret itself."""
    for kind, pattern in _CONTENTS.items():
        if found := re.search(pattern, content):
            line = content.count(b"\n", 0, found.start()) + 1
            return f"{kind} on line {line}"
    return None

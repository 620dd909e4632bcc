"""Recognizes secrets in text by their form. It imports nothing of ours, so that the spec can use it."""

import re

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
    "an API token": rb"\b(sk-(proj|svcacct|admin)-[\w-]{30}|sk-[A-Za-z0-9]{20}T3BlbkFJ"
    rb"|[sr]k_live_\w{20}|xox[abeprs]-\d[\w-]{20}|AIza[\w-]{35}"
    rb"|hf_[A-Za-z0-9]{34}|pul-[0-9a-f]{40})",
    "a URL with a password": rb"https?://[\w.%+-]{1,100}:[\w.%+=~-]{12,300}@",
}


def identify_by_content(content: bytes) -> str | None:
    """Return the kind and line number of a secret in the content, or None. The secret itself is never returned."""
    for kind, pattern in _SECRET_PATTERNS.items():
        if match := re.search(pattern, content):
            line = content.count(b"\n", 0, match.start()) + 1
            return f"{kind} on line {line}"
    return None

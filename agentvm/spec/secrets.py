"""Validation of the stack's Anthropic API key. Error messages never quote the key."""

import re

from agentvm.errors import InputError

API_KEY = "agentvm:anthropic_api_key"


def read_api_key(value: str | None, guest: str) -> str:
    fix = f'run `eval "$(agentvm env)"` and `pulumi config set --secret {API_KEY}`, and paste an API key'
    if not (key := (value or "").strip()):
        raise InputError(f"guests.{guest}.api_key: the stack has no key to grant", fix)
    if key.startswith("sk-ant-o"):
        raise InputError(
            f"{API_KEY}: is a subscription's token, which agentvm neither stores nor relays",
            f"`pulumi config rm {API_KEY}`; then sign in inside the guest, or use `--env CLAUDE_CODE_OAUTH_TOKEN`",
        )
    if not re.fullmatch(r"[A-Za-z0-9_-]{20,500}", key):
        raise InputError(f"{API_KEY}: is not an API key", fix)
    return key

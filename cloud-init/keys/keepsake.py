"""Encrypts the guest's Claude sign-in and deploy keys before a rollback of its disk, and restores them afterwards.

Runs as dev. It is not installed in the guest: the workstation sends this script each time.

    seal keys KEY...      prints the encrypted keys, or nothing if there are none
    restore keys KEY...   reads them from stdin; prints `restored`, or `foreign` if this guest did not encrypt them
    seal sign-in, restore sign-in   do the same for the sign-in

Before the rollback the guest may be compromised, and it knows the encryption key. So `restore`, which runs after the
rollback to the clean `base` snapshot, trusts nothing that it decrypts, and passes it through `filter_credentials`.
"""

import hmac
import json
import os
import re
import subprocess
import sys
from pathlib import Path

HEADING = b"agentvm keepsake, version 1\n"
KEY_DIRECTORY = Path.home() / ".ssh/agentvm"
FIELDS = {".claude/.credentials.json": ("claudeAiOauth",), ".claude.json": ("oauthAccount", "primaryApiKey")}
PRIVATE_KEY = r"-----BEGIN OPENSSH PRIVATE KEY-----\n[A-Za-z0-9+/=\n]{1,1000}-----END OPENSSH PRIVATE KEY-----\n"

Object = dict[str, object]


def read(path: Path) -> str:
    try:
        return path.read_text() if path.is_file() else ""
    except (OSError, ValueError):
        return ""


def parse_object(text: str | bytes) -> Object:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".agentvm-draft")
    draft.unlink(missing_ok=True)
    draft.write_text(text)
    draft.replace(path)


def derive_key(purpose: bytes) -> bytes:
    secret = Path("/etc/machine-id").read_bytes() + Path("/etc/agentvm/seal").read_bytes()
    return hmac.digest(secret, purpose, "sha256")


def cipher(direction: str, content: bytes) -> bytes:
    command = ["openssl", "enc", direction, "-aes-256-ctr", "-pbkdf2", "-iter", "1", "-pass", "env:SECRET"]
    variables = os.environ | {"SECRET": derive_key(b"cipher").hex()}
    return subprocess.run(command, input=content, env=variables, stdout=subprocess.PIPE, check=True).stdout


def signature(content: bytes) -> bytes:
    return HEADING + hmac.digest(derive_key(b"signature"), content, "sha256")


def is_short_flat_value(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= 4096 and value.isprintable()
    if isinstance(value, list):
        return len(value) <= 50 and all(isinstance(each, str) and is_short_flat_value(each) for each in value)
    return not isinstance(value, dict)


def filter_credentials(found: Object, what: str, keys: list[str]) -> tuple[dict[str, Object], dict[str, str]]:
    """Keep only what is safe to restore. Return the known sign-in fields by file, and the private keys by name."""
    sign_in: dict[str, Object] = {}
    for name, fields in FIELDS.items() if what == "sign-in" else ():
        content = found.get(name)
        for field in fields:
            value = content.get(field) if isinstance(content, dict) else None
            if isinstance(value, dict):
                value = {key: each for key, each in value.items() if is_short_flat_value(each)}
            if value and (isinstance(value, dict) or is_short_flat_value(value)):
                sign_in.setdefault(name, {})[field] = value
    return sign_in, {key: text for key in keys if re.fullmatch(PRIVATE_KEY, text := str(found.get(key)))}


def seal(what: str, keys: list[str]) -> None:
    found: Object = {name: parse_object(read(Path.home() / name)) for name in FIELDS}
    sign_in, ring = filter_credentials(found | {key: read(KEY_DIRECTORY / key) for key in keys}, what, keys)
    if sign_in or ring:
        sealed = cipher("-e", json.dumps({**sign_in, **ring}).encode())
        sys.stdout.buffer.write(signature(sealed) + sealed)


def restore(what: str, keys: list[str]) -> None:
    """Restore only credentials that the guest lacks. Any that it has are newer, and the saved ones may be used up."""
    content, length = sys.stdin.buffer.read(), len(HEADING) + 32
    if not hmac.compare_digest(content[:length], signature(content[length:])):
        print("foreign")
        return
    sign_in, ring = filter_credentials(parse_object(cipher("-d", content[length:])), what, keys)
    for name, fields in sign_in.items():
        present = parse_object(read(Path.home() / name))
        if missing := {field: value for field, value in fields.items() if not present.get(field)}:
            write(Path.home() / name, json.dumps(present | missing, indent=2))
    for key, text in ring.items():
        if not read(KEY_DIRECTORY / key):
            write(KEY_DIRECTORY / key, text)
    os.sync()  # Flush to disk now, because the workstation deletes its encrypted copy next.
    print("restored")


if __name__ == "__main__":
    os.umask(0o077)
    {"seal": seal, "restore": restore}[sys.argv[1]](sys.argv[2], sys.argv[3:])

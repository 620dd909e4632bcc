"""Reading a secret that Pulumi encrypted with a passphrase, without starting Pulumi."""

import hashlib
from base64 import b64decode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_ROUNDS = 1_000_000


def decrypt(secure: str, encryption_salt: str, passphrase: bytes) -> str | None:
    """None unless it is version 1 of the format, and this is its passphrase: the cipher tells a wrong one."""
    match secure.split(":"), encryption_salt.split(":"):
        case ["v1", nonce, sealed], ["v1", salt, *_]:
            try:
                key = hashlib.pbkdf2_hmac("sha256", passphrase, b64decode(salt), _ROUNDS)
                return AESGCM(key).decrypt(b64decode(nonce), b64decode(sealed), None).decode()
            except (InvalidTag, ValueError):
                return None
    return None

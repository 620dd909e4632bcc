"""The names of a stack's secrets, and the checks on their values. No error message quotes a value."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from agentvm.agents.providers import PROVIDERS
from agentvm.errors import InputError
from agentvm.spec import schema_parts
from agentvm.spec.values import BadValueError, scalar_text

# These secrets are the gateway's alone, and each has a key of its own in Pulumi's configuration. Any other provider's
# API key is stored as the user's own secrets are, since a stack may already have one by that name.
RESERVED = {each.secret: f"agentvm:{each.secret}" for each in PROVIDERS.values() if each.is_reserved}
API_KEYS = {each.secret: each for each in PROVIDERS.values()}
KEY_PREFIX = "agentvm:secret."
# A name is shorter than most tokens, so that a token pasted in its place is refused.
NAME_PATTERN = "[A-Za-z][A-Za-z0-9_-]{0,29}"
MAX_VALUE_BYTES = 16 * 1024

Wanted = Mapping[str, str]
"""The names of some secrets, each with the stack key that uses it, such as `guests.day.secrets.TOKEN`."""


def read_name(value: object) -> str:
    """Return the name of one of the user's own secrets. An error does not quote it, as it may be the secret itself."""
    name = "" if isinstance(value, dict | list) else scalar_text(value)
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadValueError(
            "this is not a secret's name",
            "write up to 30 letters, digits, `-` and `_`, starting with a letter; "
            "`agentvm secret set NAME` asks for the value",
        )
    if name.lower() in RESERVED:
        raise BadValueError(f"{name} is the gateway's API key, which only `api_key: true` uses", "choose another name")
    return name


def _read_name_of_url(value: object) -> str:
    if isinstance(value, str) and "/" in value:
        raise BadValueError(
            "is a URL, which lets whoever reads this file post to it",
            "store it with `agentvm secret set webhook`, and write that name here",
        )
    return read_name(value)


_WrittenName = Annotated[str, WithJsonSchema(schema_parts.text(NAME_PATTERN))]
SecretName = Annotated[str, BeforeValidator(read_name, json_schema_input_type=_WrittenName)]
UrlSecretName = Annotated[str, BeforeValidator(_read_name_of_url, json_schema_input_type=_WrittenName)]


def config_key(name: str) -> str:
    """Return the key of Pulumi's configuration that holds a secret."""
    return RESERVED.get(name, KEY_PREFIX + name)


def name_in(key: str) -> str | None:
    """Return the name of the secret that a key of Pulumi's configuration holds, or None if it holds none."""
    if key in RESERVED.values():
        return key.partition(":")[2]
    found = re.fullmatch(f"{re.escape(KEY_PREFIX)}({NAME_PATTERN})", key)
    return found[1] if found and found[1].lower() not in RESERVED else None


def require_values(wanted: Wanted, look_up: Callable[[str], str | None]) -> dict[str, str]:
    """Return the values of the wanted secrets by name. `look_up` gives the value of a `config_key`, or None."""
    values = {}
    for name, used_by in wanted.items():
        if not (value := look_up(config_key(name))):
            raise InputError(f"{used_by}: the secret {name} is not set", f"run `agentvm secret set {name}`")
        values[name] = checked_value(name, value, is_api_key=is_api_key_use(used_by))
        if used_by.startswith("services.") and not re.fullmatch(r"[ -~]{1,4096}", value.strip()):
            cause = (
                f"{used_by}: the secret {name} cannot go in a header, which is one line of up to 4096 ASCII characters"
            )
            raise InputError(cause, f"run `agentvm secret set {name}` with the right value")
    return values


def is_api_key_use(used_by: str) -> bool:
    return bool(re.fullmatch(r"guests\.[^.]+\.api_key", used_by))


def checked_value(name: str, value: str, *, is_api_key: bool = False) -> str:
    fix = f"run `agentvm secret set {name}` with the right value"
    if not value.strip():
        raise InputError(f"the secret {name} is empty", fix)
    if re.search("[\0\ud800-\udfff]", value):  # Python decodes bytes that are not UTF-8 to those code points.
        raise InputError(f"the secret {name} is not UTF-8 text", "encode it first, with `base64` for example")
    if len(value.encode()) > MAX_VALUE_BYTES:
        raise InputError(f"the secret {name} is larger than {MAX_VALUE_BYTES // 1024} KiB", fix)
    if any(each.is_reserved and value.lstrip().startswith(each.token_prefix) for each in PROVIDERS.values()):
        raise _subscription_error(name)
    return _checked_api_key(name, value.strip(), fix) if is_api_key or name in RESERVED else value


def _checked_api_key(name: str, key: str, fix: str) -> str:
    if key.startswith(API_KEYS[name].token_prefix):
        raise _subscription_error(name)
    if not re.fullmatch(r"[A-Za-z0-9_-]{20,500}", key):
        raise InputError(f"the secret {name} is not an API key", fix)
    for other in PROVIDERS.values():
        if other.secret != name and re.match(other.key_pattern, key):
            raise InputError(f"the secret {name} is {other.title}'s key, which must go to nobody else", fix)
    return key


def _subscription_error(name: str) -> InputError:
    return InputError(
        f"the secret {name} is a subscription's token, which agentvm neither stores nor relays",
        f"sign in inside the guest, or pass the token with `--env`; if it is stored, run `agentvm secret rm {name}`",
    )

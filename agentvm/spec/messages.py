"""Turning validation failures into messages that name the key, the cause and the fix."""

import difflib
import re
from collections.abc import Iterable

from pydantic import BaseModel, ValidationError

from agentvm.errors import InputError
from agentvm.spec.stack import Download
from agentvm.spec.values import BadValueError, looks_secret, quote

_CONTAINER_WORDS = {"container", "containers", "ct", "docker", "lxc", "ostemplate", "podman", "unprivileged"}

_TOKEN_FIX = "delete it; the API token is set with `pulumi config set --secret agentvm:token`"

_MISSING_KEY_FIXES = {
    "address": "add a free address of the subnet, outside the router's DHCP range",
    "checksum": "add the publisher's digest, as sha256:... or sha512:...",
    "endpoint": "add the address of the web interface, such as https://192.168.1.10:8006",
    "node": "add the node's name, as the web interface shows it",
    "prompt": "add what the agent is to do",
    "router": "add the address of the subnet's router",
    "source": "add the repository's path or URL",
    "subnet": "add the guests' subnet, such as 192.168.1.0/24",
    "workstations": "list the addresses that you will connect from",
}


def unknown_key_error(key: str, known: Iterable[str], value: object = None) -> InputError:
    last = key.rpartition(".")[2]
    known = list(known)
    close = [name for name in known if name.endswith(f":{last}")] or _closest_match(last, known)
    if _mentions_container(last.rpartition(":")[2]) or (_mentions_container(value) and not close):
        return _container_error(key)
    if looks_secret(key):
        return InputError("a key looks like a secret", _TOKEN_FIX)
    if unspaced := [name for name in known if f".{name}:" in f".{key}"]:
        return InputError(
            f"{key.partition(unspaced[0] + ':')[0]}{unspaced[0]}: has no space after its colon", "add a space there"
        )
    if "." in key and re.search("token|password|secret", last, re.IGNORECASE):
        fix = _TOKEN_FIX
    else:
        fix = f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(known)}"
    return InputError(f"{key[:120]}: is not a key", fix)


def bad_choice_error(key: str, value: object, choices: list[str]) -> InputError:
    if _mentions_container(value) and not key.endswith(".egress"):
        return _container_error(key)
    close = _closest_match(str(value), choices)
    hint = f"did you mean `{close[0]}`? " if close else ""
    return InputError(f"{key}: {quote(value)} is not a choice", f"{hint}write one of {', '.join(choices)}")


def to_input_error(failure: ValidationError, model: type[BaseModel], section: str) -> InputError:
    # Report an unknown key first, because a misspelt key also causes a "missing key" error.
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"] if not str(part).startswith("<")]
    key, value, context = ".".join([section, *path]), error["input"], error.get("ctx", {})
    if isinstance(bad := context.get("error"), BadValueError):
        return InputError(f"{key}: {bad.cause}", bad.fix)
    match error["type"]:
        case "extra_forbidden":
            return unknown_key_error(key, (Download if "<download>" in error["loc"] else model).model_fields, value)
        case "missing":
            return InputError(f"{key}: is missing", _MISSING_KEY_FIXES.get(path[-1], "add it"))
        case "literal_error":
            return bad_choice_error(key, value, context["expected"].split("'")[1::2])
        case "bool_parsing" | "bool_type":
            return InputError(f"{key}: {quote(value)} is neither true nor false", "write true or false")
        case _:
            return InputError(f"{key}: {error['msg'].lower()}", "run `agentvm schema` to see what the key accepts")


def _closest_match(word: str, known: list[str]) -> list[str]:
    return difflib.get_close_matches(word.lower()[:120], known, n=1)


def _mentions_container(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in _CONTAINER_WORDS


def _container_error(key: str) -> InputError:
    return InputError(
        f"{key}: asks for a container, which would share its host's kernel with the agent",
        "remove it: every guest is a full VM, and runs Docker inside",
    )

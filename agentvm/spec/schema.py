"""The stack file's JSON Schema, for editors.

Pydantic's own would describe the values once they are read, and this has to describe them as they are typed. It
refuses nothing that the spec takes. What takes more than one key to judge is left to `agentvm check`.
"""

import inspect
import json
import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, BeforeValidator, TypeAdapter

from agentvm.spec import document, names, work
from agentvm.spec import values as v
from agentvm.spec.descriptions import DESCRIPTIONS
from agentvm.spec.paths import Mount
from agentvm.spec.stack import GUEST_NAME, RESERVED_NAMES, HostSpec, Stack

Schema = dict[str, Any]

_SCALAR = ["string", "number", "boolean"]  # The spec reads each as text, where an editor's YAML does not.
_EMPTY: Schema = {"enum": [None, ""]}
_SIZE = r"[0-9]+(\.[0-9]+)?\s*[MmGgTt][Ii]?[Bb]?"
_PATTERNS = [
    (v.Memory, _SIZE),
    (v.Disk, _SIZE),
    (work.Duration, r"([0-9]+\s*[HhMmSs][A-Za-z]*\s*)+"),
    (IPv4Address, r"[0-9]{1,3}(\.[0-9]{1,3}){3}(/32)?"),
    (IPv4Network, r"[0-9]{1,3}(\.[0-9]{1,3}){3}(/[0-9.]+)?"),
]
_SWITCH = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
_GUEST_NAME = f"^(?!({'|'.join(RESERVED_NAMES)})$){GUEST_NAME}$"

# `parse` fills these in from other keys, so the model's word on them is not the last.
_DERIVED = ("host.kind", "network.dns", "guests.egress", "guests.allow")
_NEVER_EMPTY = ("guests.egress", "guests.allow")
_REQUIRED = ("template.image.url", "template.image.checksum", "guests.mounts.path", "repos.source")


def schema_text() -> str:
    return json.dumps(stack_schema(), indent=2) + "\n"


def stack_schema() -> Schema:
    sections = _keys([Stack], "")["properties"]
    sections["guests"]["anyOf"][0]["propertyNames"] = {"pattern": _GUEST_NAME}
    secret = {"type": "object", "required": ["secure"]}
    sections |= {name: {"description": DESCRIPTIONS[name], "anyOf": [secret, _EMPTY]} for name in document.SECRETS}
    sections["version"] = {"description": "The version of this file's format.", "enum": [1, "1", None, ""]}
    config = _object({document.NAMESPACE + name: keys for name, keys in sections.items()}, "^(pulumi|proxmoxve):")
    own = {"config": {"description": "The stack's settings. `agentvm check` validates them."} | config}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An agentvm stack",
        **_object(own, "^x-|^(encryptionsalt|encryptedkey|secretsprovider|environment)$"),
        "required": ["config"],
    }


def _object(properties: Schema, others: str = "") -> Schema:
    patterns: Schema = {"patternProperties": {others: True}} if others else {}
    return {"type": "object", "properties": properties, **patterns, "additionalProperties": False}


def _keys(models: Iterable[type[BaseModel]], where: str) -> Schema:
    hints: dict[str, list[Any]] = {}
    notes: dict[str, Schema] = {}
    for model in models:
        annotations = get_type_hints(model, include_extras=True)
        for name, field in model.model_fields.items():
            hints.setdefault(name, []).append(annotations[name])
            typed = isinstance(field.default, str | int | tuple) and field.default not in ("", ())
            if typed and f"{where}{name}" not in _DERIVED:
                notes[name] = {"default": TypeAdapter(Any).dump_python(field.default, mode="json")}
    properties = {}
    for name, annotations_of_name in hints.items():
        key = where + name
        forms = [form for annotation in annotations_of_name for form in _forms(annotation, key)]
        forms += [] if key in _NEVER_EMPTY + _REQUIRED else [_EMPTY]
        properties[name] = {"description": DESCRIPTIONS.get(key, ""), **notes.get(name, {}), "anyOf": forms}
    required = [name for name in hints if where + name in _REQUIRED]
    return _object(properties) | ({"required": required} if required else {})


def _forms(annotation: Any, key: str, *, words: bool = False) -> list[Schema]:
    """The ways to type a value of this type. With `words`, several may share one text."""
    if pattern := next((pattern for known, pattern in _PATTERNS if annotation == known), None):
        return [_text(pattern, words=words) | {"type": "string"}]
    if annotation == HostSpec:  # As one, since `kind` may be left out.
        return [_keys(get_args(HostSpec), f"{key}.")]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _read_forms(annotation, key, words=words)
    if origin in (Union, UnionType):
        return [form for each in arguments if each is not NoneType for form in _forms(each, key)]
    if origin is Literal:
        return [{"enum": list(arguments)}, _any_case(arguments)]
    if origin is dict:
        return [{"type": "object", "additionalProperties": {"anyOf": [*_forms(arguments[1], key), _EMPTY]}}]
    if origin is tuple:
        one = _forms(arguments[0], key, words=words)
        return [{"type": "array", "maxItems": v.MAX_LIST_ENTRIES, "items": {"anyOf": [*one, _EMPTY]}}, *one]
    if annotation is bool:
        return [{"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": 1}, _any_case(_SWITCH)]
    if issubclass(annotation, BaseModel):
        return [_keys([annotation], f"{key}."), *([{"type": _SCALAR}] if annotation is Mount else [])]
    return [{"type": _SCALAR}]


def _read_forms(annotation: Any, key: str, *, words: bool) -> list[Schema]:
    """Of a type with readers. Those of `between` and `matching` are asked for what they were made with."""
    base, *extras = get_args(annotation)
    readers = [extra.func for extra in extras if isinstance(extra, BeforeValidator)]
    made_with = {name: value for read in readers for name, value in inspect.getclosurevars(read).nonlocals.items()}
    if "low" in made_with:
        number = {"type": "integer", "minimum": made_with["low"], "maximum": made_with["high"]}
        return [number, _text(r"[0-9]+(\.0+)?") | {"type": "string"}]
    if "pattern" in made_with and not made_with["pattern"].startswith("(?i)"):  # JavaScript has no such flag.
        return [_text(made_with["pattern"], words=words)]
    if annotation == names.AllowEntry:
        return [{"enum": list(names.presets())}, {"type": "string", "minLength": 1}]
    return _forms(base, key, words=words or get_args(v.Words)[-1] in extras)


def _text(pattern: str, *, words: bool = False) -> Schema:
    whole = rf"^[\s,]*(({pattern})([\s,]+|$))*$" if words else rf"^\s*({pattern})\s*$"
    return {"type": _SCALAR, "pattern": whole}


def _any_case(choices: Iterable[str]) -> Schema:
    spelt = re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(choices))
    return _text(spelt.replace(".", "[.]")) | {"type": "string"}

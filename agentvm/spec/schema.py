"""The stack file's JSON Schema, for editors.

The schema describes values as people type them, and accepts everything that agentvm accepts. Rules that involve more
than one key are left to `agentvm check`.
"""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from agentvm.spec import names, secrets
from agentvm.spec.document import NAMESPACE, SHARED_NAME
from agentvm.spec.paths import Mount
from agentvm.spec.schema_parts import EMPTY, SCALAR, Schema, string
from agentvm.spec.section import Section
from agentvm.spec.stack import GUEST_NAME, RESERVED_NAMES, LocalHostSpec, ProxmoxHostSpec, Stack

_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")

# The real defaults of these keys depend on other keys (see `parse_stack`), so the schema shows no default for them.
_DERIVED_KEYS = ("dns", "egress", "allow")
_NEVER_EMPTY_KEYS = ("egress", "allow")
# Users must write these keys. The models require more, but `parse_stack` fills those in, or only some hosts need them.
_REQUIRED_KEYS = ("config", "url", "checksum", "path", "source")

_ENCRYPTED: Schema = {"type": "object", "required": ["secure"]}
_Secret = Annotated[object, WithJsonSchema(_ENCRYPTED)]


class AnyHost(ProxmoxHostSpec, LocalHostSpec):
    """The keys of both kinds of host, in one model because `kind` may be left out."""

    kind: Literal["local", "proxmox"] = Field(  # type: ignore[assignment]
        description="`local` is QEMU on this computer. Default: `proxmox` if there is an endpoint, else `local`."
    )


class StackConfig(Stack):
    model_config = ConfigDict(alias_generator=lambda name: NAMESPACE + name)

    host: AnyHost = Field(description="Where the guests run.")
    token: _Secret = Field(description="The Proxmox API token. Set it with `pulumi config set --secret`.")
    anthropic_api_key: _Secret = Field(
        description="The key that the gateway adds. Set it with `agentvm secret set anthropic_api_key`."
    )
    shared: Annotated[object, WithJsonSchema(string(SHARED_NAME))] = Field(
        description="NAME, to take the settings that this file leaves out from stacks/NAME.shared.yaml."
    )
    version: Annotated[object, WithJsonSchema({"enum": [1, "1"]})] = Field(
        description="The version of this file's format."
    )


class StackDocument(Section):
    config: StackConfig = Field(description="The stack's settings. `agentvm check` validates them.")


class _Generator(GenerateJsonSchema):
    """Generates a schema that allows every spelling that agentvm accepts, such as `yes` for a boolean."""

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return dict(SCALAR)

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return dict(SCALAR)

    def bool_schema(self, schema: core_schema.BoolSchema) -> Schema:
        return {
            "anyOf": [{"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": 1}, _any_case(_BOOLEAN_WORDS)]
        }

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        return {"anyOf": [{"enum": schema["expected"]}, _any_case(schema["expected"])]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Schema:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        value = self.generate_inner(schema["values_schema"])
        return {"type": "object", "additionalProperties": {"anyOf": [value, EMPTY]}}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        keys = {name: self._key_schema(name, key) for name, key in super().model_schema(schema)["properties"].items()}
        mapping = {"type": "object", "properties": keys, "additionalProperties": False}
        if required := [name for name in keys if name in _REQUIRED_KEYS]:
            mapping["required"] = required
        return {"anyOf": [mapping, SCALAR]} if schema["cls"] is Mount else mapping

    def _key_schema(self, name: str, value: Schema) -> Schema:
        """Return a key's schema. Most keys may be empty. A default is hidden if empty or dependent on other keys."""
        key = {"description": value.pop("description")}
        if (default := value.pop("default", None)) not in (None, "", []) and name not in _DERIVED_KEYS:
            key["default"] = default
        forms = [value] if name in _NEVER_EMPTY_KEYS + _REQUIRED_KEYS else [value, EMPTY]
        return key | {"anyOf": [form for each in forms for form in each.get("anyOf", [each])]}


def schema_text() -> str:
    return json.dumps(stack_schema(), indent=2) + "\n"


def stack_schema() -> Schema:
    schema = StackDocument.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_Generator)
    definitions = schema.pop("$defs")
    config = definitions[StackConfig.__name__]
    config["patternProperties"] = {
        f"^(?!{NAMESPACE})[A-Za-z0-9_.-]+:": True,
        f"^{re.escape(secrets.KEY_PREFIX)}{secrets.NAME_PATTERN}$": {"anyOf": [_ENCRYPTED, EMPTY]},
    }
    guest_name = f"^(?!({'|'.join(RESERVED_NAMES)})$){GUEST_NAME}$"
    config["properties"][NAMESPACE + "guests"]["anyOf"][0]["propertyNames"] = {"pattern": guest_name}
    # The presets are listed so that editors can complete them.
    entry = [{"enum": names.keywords()}, {"type": "string", "minLength": 1}]
    for model, key, empty in (("Guest", "allow", []), ("Repo", "setup_allow", [EMPTY])):
        allow = definitions[model]["properties"][key]
        allow["anyOf"] = [allow["anyOf"][0] | {"items": {"anyOf": [*entry, EMPTY]}}, *entry, *empty]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An agentvm stack",
        **schema,
        "patternProperties": {"^x-|^(encryptionsalt|encryptedkey|secretsprovider|environment)$": True},
        "definitions": definitions,
    }


def _any_case(choices: Iterable[str]) -> Schema:
    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(choices))
    return string(pattern.replace(".", "[.]"))

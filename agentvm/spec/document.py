"""Reading a stack file's YAML, within size limits, and extracting its `agentvm:` settings."""

import difflib
import json
import re
from typing import Any

import yaml

from agentvm import formats
from agentvm.errors import InputError
from agentvm.spec.messages import unknown_key_error
from agentvm.spec.secrets import API_KEYS, RESERVED, name_in
from agentvm.spec.values import looks_secret, quote

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 50_000
# Pulumi passes the settings in one environment variable, which Linux limits to 128 KiB.
MAX_SETTINGS_BYTES = 120 * 1024

NAMESPACE = "agentvm:"
SECTIONS = ("host", "network", "template", "services", "guests", "repos", "runs")
VERSION = NAMESPACE + "version"
SHARED = "shared"  # The key that names a file of settings which the stack shares with others.
SHARED_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
SECRETS = ("token", *RESERVED)
LOADER = yaml.CSafeLoader

_PULUMI_KEYS = ("config", "encryptionsalt", "encryptedkey", "secretsprovider", "environment")
_ANCHOR_KEY_PREFIX = "x-"  # As in Docker Compose, top-level keys with this prefix only hold YAML anchors.

_PASTE_FIXES = {
    b"```": "delete the ``` lines",
    "\N{NO-BREAK SPACE}".encode(): "replace the no-break spaces, which come with copied text, with plain ones",
    b"\t": "indent with spaces, not tabs",
}

_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "merge", "value")
}
# Pulumi's YAML reader changes these unquoted values: 0210 to 136, 1e3 to 1000, and a date to a timestamp.
_CHANGED_BY_PULUMI = re.compile(
    r"[-+]?(0[0-9_]+|0[xob][0-9a-f_]+|[0-9]+_[0-9_]*|[0-9]{16,}|[0-9]+(\.[0-9]*)?e[-+]?[0-9]+)|\d{4}-\d\d?-\d\d?",
    re.IGNORECASE,
)
# It also respells these, as 3.1, 0.5, 1 and true. That is harmless in a number or a switch, but not in a command.
_RESPELT_BY_PULUMI = re.compile(r"-?[0-9]+\.([0-9]*0)?|-?\.[0-9]+|\+[0-9]*\.?[0-9]+|True|TRUE|False|FALSE")


def read_settings(content: bytes) -> dict[str, Any]:
    """Return a stack file's settings by section, without secrets. Scalars stay strings until they are validated."""
    document = read_yaml(content)
    if not isinstance(document, dict):
        raise InputError("this is not a stack file", "start it with `config:`, as `agentvm init` does")
    if isinstance(config := document.get("config"), dict):
        _require_known_version(config)  # Do this first, or a file in a newer format would get a misleading error.
    for key in document:
        if key.startswith(NAMESPACE):
            raise InputError(f"{key}: is outside `config:`", "indent it under `config:`")
        if key not in _PULUMI_KEYS and not key.startswith(_ANCHOR_KEY_PREFIX):
            raise unknown_key_error(key, _PULUMI_KEYS)
    if not isinstance(config, dict):
        raise InputError("config: has no settings", "indent `agentvm:host` and `agentvm:guests` under it")
    for key in filter(holds_secret, config):
        if (secret := config[key]) and not (isinstance(secret, dict) and "secure" in secret):
            command = f"agentvm secret set {name}" if (name := name_in(key)) else f"pulumi config set --secret {key}"
            raise InputError(f"{key}: is a secret, written in plain text", f"delete the line, and run `{command}`")
    require_room(config)
    return own_settings(config)


def require_room(config: dict[str, Any]) -> None:
    if _size_in_environment(config) > MAX_SETTINGS_BYTES:
        raise InputError(
            f"config: comes to over {MAX_SETTINGS_BYTES // 1024} KiB, which Pulumi cannot hand to a program",
            "move template.setup to a .sh file, remove unused secrets, or split the guests over several stacks",
        )


def holds_secret(key: str) -> bool:
    """Return whether a key of Pulumi's configuration is one of agentvm's secrets."""
    return key in (NAMESPACE + name for name in SECRETS) or bool(name_in(key))


def own_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return agentvm's sections of a Pulumi configuration, and raise on any unknown key."""
    _require_known_version(config)
    known = [*(NAMESPACE + name for name in (*SECTIONS, *SECRETS, SHARED)), VERSION]
    for key, value in config.items():
        if key not in known and (name := key.removeprefix(NAMESPACE)) in API_KEYS:
            raise InputError(
                f"{key}: is not where this secret is kept", f"delete it, and run `agentvm secret set {name}`"
            )
        if key not in known and not holds_secret(key) and not _belongs_to_another(key, value):
            raise unknown_key_error(key, known)
    return {name: config[NAMESPACE + name] for name in (*SECTIONS, SHARED) if NAMESPACE + name in config}


def _belongs_to_another(key: str, value: object) -> bool:
    """Return whether a key is for Pulumi, a provider or the owner's own resources, and is no mistyped key of ours."""
    namespace, _, name = key.partition(":")
    is_near_ours = difflib.get_close_matches(namespace.lower()[:40], [NAMESPACE.rstrip(":")], cutoff=0.7)
    is_our_section = name in SECTIONS and isinstance(value, dict) and "secure" not in value
    return bool(re.fullmatch(r"[\w.-]+:[\w.:-]+", key)) and not (is_near_ours or is_our_section)


def decode_section(text: str) -> Any:
    """Decode a section as Pulumi passes it to the program: JSON if it is structured, and plain text otherwise."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _require_known_version(config: dict[str, Any]) -> None:
    if (version := config.get(VERSION)) not in (None, ""):
        formats.require_known(f"{VERSION}: the stack", version)


def _size_in_environment(config: dict[str, Any]) -> int:
    """Return the settings' size as Pulumi passes them: JSON-encoded twice, with each <, > and & taking 7 bytes."""
    text = json.dumps(json.dumps(config, separators=(",", ":")))
    return len(text) + 6 * sum(map(text.count, "<>&"))


def read_yaml(content: bytes) -> Any:
    """Parse UTF-8 or UTF-16 YAML into dicts, lists, strings and None. Refuse a file that is too large or deep."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"the file is larger than {MAX_FILE_BYTES // 1024} KiB", "split the guests over several stacks"
        )
    try:
        _check_depth(content)
        root = yaml.compose(content, LOADER)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        fixes = [fix for sign, fix in _PASTE_FIXES.items() if sign in content]
        if re.search(rb"endpoint: *[^\s\"']+/#v\d+:\S*:\s", content + b"\n"):  # A pasted URL ending in a colon.
            fixes.append("delete the endpoint's `#v1:...`, which ends in a colon; if no port is left, write :443")
        raise InputError(
            f"{line}not valid YAML: {error.problem}",
            "; ".join(fixes) or "check the indentation and the space after each colon; quote a leading symbol",
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("the file is not plain UTF-8 text", "save it as UTF-8") from None
    return _NodeConverter().convert(root, ()) if root else None


def _check_depth(content: bytes) -> None:
    """Raise if values nest too deeply. Call this before `yaml.compose`: deep nesting overflows its call stack."""
    depth = 0
    for event in yaml.parse(content, LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"values nest more than {MAX_DEPTH} deep", "check the brackets and indentation")


def _key_name(path: tuple[str, ...]) -> str:
    """Return the key's name for an error message, such as `guests.agent.cores`."""
    name = ".".join(path).removeprefix("config.").removeprefix(NAMESPACE)
    return "a key" if looks_secret(name) else name[:120] or "the file"


class _NodeConverter:
    """Converts YAML nodes to plain values, up to MAX_VALUES, because nested YAML aliases can expand exponentially."""

    def __init__(self) -> None:
        self._value_count = 0

    def convert(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._value_count += 1 + len(node.value) // 64  # Also limit text: 64 characters count as one value.
        if self._value_count > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(f"the file expands to over {MAX_VALUES} values", "use fewer YAML aliases")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(entry, (*path, str(index))) for index, entry in enumerate(node.value)]
        if node.tag not in _PLAIN_TAGS:
            raise InputError(f"{_key_name(path)}: starts with a YAML tag", "remove the `!`, or quote the value")
        if isinstance(node, yaml.ScalarNode) and not node.style and _CHANGED_BY_PULUMI.fullmatch(node.value):
            raise InputError(
                f"{_key_name(path)}: Pulumi would not read {quote(node.value)} as it is written",
                "write a number in plain digits with no leading zero, and a name in quotes",
            )
        if path[3:4] == ("mcp",) and not getattr(node, "style", "") and _RESPELT_BY_PULUMI.fullmatch(node.value):
            raise InputError(f"{_key_name(path)}: Pulumi would respell {quote(node.value)}", "put it in quotes")
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str) or not key.isprintable() or key_node.tag.endswith(":null"):
                raise InputError(f"line {line}: this cannot be a key", "write `key: value`")
            if key in lines:
                raise InputError(
                    f"{_key_name((*path, key))}: is set twice, on lines {lines[key]} and {line}", "remove or rename one"
                )
            lines[key] = line
            mapping[key] = self.convert(value, (*path, key))
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise InputError(f"line {lines['<<']}: `<<` merges keys only", "point it at a mapping")
            mapping = defaults | mapping
        return mapping

"""From the bytes of a stack file to its `agentvm:` settings."""

import json
import re
from typing import Any

import yaml

from agentvm import formats
from agentvm.errors import InputError
from agentvm.spec.messages import unknown_key
from agentvm.spec.values import looks_secret, shown

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 50_000
# Pulumi hands the settings over in one environment variable, which Linux keeps to 128 KiB.
MAX_SETTINGS_BYTES = 120 * 1024

NAMESPACE = "agentvm:"
SECTIONS = ("host", "network", "template", "guests", "repos", "runs")
VERSION = NAMESPACE + "version"
SECRETS = ("token", "anthropic_api_key")
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_PULUMI_KEYS = ("config", "encryptionsalt", "encryptedkey", "secretsprovider", "environment")
_PULUMI_NAMESPACES = ("pulumi:", "proxmoxve:")
_ANCHORS = "x-"  # As in a compose file: a top-level key that only holds anchors.

_PASTED = {
    b"```": "delete the ``` lines",
    "\N{NO-BREAK SPACE}".encode(): "replace the no-break spaces, which come with copied text, with plain ones",
    b"\t": "indent with spaces, not tabs",
}

_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "merge", "value")}
# What Pulumi's reader turns into other text: 0210 into 136, 1e3 into 1000, a date into a time.
_RESPELT = re.compile(
    r"[-+]?(0[0-9_]+|0[xob][0-9a-f_]+|[0-9]+_[0-9_]*|[0-9]{16,}|[0-9]+(\.[0-9]*)?e[-+]?[0-9]+)|\d{4}-\d\d?-\d\d?",
    re.IGNORECASE,
)


def read_settings(content: bytes) -> dict[str, Any]:
    """The settings by section, secrets left out. Scalars stay text: the spec gives them their types."""
    document = read_yaml(content)
    if not isinstance(document, dict):
        raise InputError("this is not a stack file", "start it with `config:`, as `agentvm init` does")
    if isinstance(config := document.get("config"), dict):
        _require_known_version(config)  # First, as a newer file may break any of the rules below.
    for key in document:
        if key.startswith(NAMESPACE):
            raise InputError(f"{key}: is outside `config:`", "indent it under `config:`")
        if key not in _PULUMI_KEYS and not key.startswith(_ANCHORS):
            raise unknown_key(key, _PULUMI_KEYS)
    if not isinstance(config, dict):
        raise InputError("config: has no settings", "indent `agentvm:host` and `agentvm:guests` under it")
    for name in SECRETS:
        secret = config.get(NAMESPACE + name)
        if secret and not (isinstance(secret, dict) and "secure" in secret):
            raise InputError(
                f"{NAMESPACE}{name}: is a secret, written in plain text",
                f"delete the line, and run `pulumi config set --secret {NAMESPACE}{name}`",
            )
    if _size_in_environment(config) > MAX_SETTINGS_BYTES:
        raise InputError(
            f"config: comes to over {MAX_SETTINGS_BYTES // 1024} KiB, which Pulumi cannot hand to a program",
            "move template.setup to a .sh file, or split the guests over several stacks",
        )
    return own_settings(config)


def own_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Our sections of a Pulumi configuration."""
    _require_known_version(config)
    known = [*(NAMESPACE + name for name in (*SECTIONS, *SECRETS)), VERSION]
    for key in config:
        if key not in known and not key.startswith(_PULUMI_NAMESPACES):
            raise unknown_key(key, known)
    return {name: config[NAMESPACE + name] for name in SECTIONS if NAMESPACE + name in config}


def decode_section(text: str) -> Any:
    """A section as Pulumi hands it to the program: JSON if it has keys, else its bare text."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _require_known_version(config: dict[str, Any]) -> None:
    if (version := config.get(VERSION)) not in (None, ""):
        formats.require_known(f"{VERSION}: the stack", version)


def _size_in_environment(config: dict[str, Any]) -> int:
    """JSON inside JSON, in which Go spells each of <, > and & with seven bytes."""
    text = json.dumps(json.dumps(config, separators=(",", ":")))
    return len(text) + 6 * sum(map(text.count, "<>&"))


def read_yaml(content: bytes) -> Any:
    """Mappings, lists, text and None."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"the file is larger than {MAX_FILE_BYTES // 1024} KiB", "split the guests over several stacks"
        )
    try:
        _check_depth(content)
        root = yaml.compose(content, LOADER)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        fixes = [fix for sign, fix in _PASTED.items() if sign in content]
        if re.search(rb"endpoint: *[^\s\"']+/#v\d+:\S*:\s", content + b"\n"):  # YAML takes it for a key.
            fixes.append("delete the endpoint's `#v1:...`, which ends in a colon; if no port is left, write :443")
        raise InputError(
            f"{line}not valid YAML: {error.problem}",
            "; ".join(fixes) or "check the indentation and the space after each colon; quote a leading symbol",
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("the file is not plain UTF-8 text", "save it as UTF-8") from None
    return _Reader().plain(root, ()) if root else None


def _check_depth(content: bytes) -> None:
    """The composer recurses, so it must not be the first to meet a deep file."""
    depth = 0
    for event in yaml.parse(content, LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"values nest more than {MAX_DEPTH} deep", "check the brackets and indentation")


def _dotted(path: tuple[str, ...]) -> str:
    """A key as the other messages name it."""
    name = ".".join(path).removeprefix("config.").removeprefix(NAMESPACE)
    return "a key" if looks_secret(name) else name[:120] or "the file"


class _Reader:
    """Counts as it goes, because a few aliases can stand for a vast or endless document."""

    def __init__(self) -> None:
        self._values = 0

    def plain(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._values += 1 + len(node.value) // 64  # Long text counts for more.
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(f"the file expands to over {MAX_VALUES} values", "use fewer YAML aliases")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(entry, (*path, str(index))) for index, entry in enumerate(node.value)]
        if node.tag not in _TAGS:
            raise InputError(f"{_dotted(path)}: starts with a YAML tag", "remove the `!`, or quote the value")
        if isinstance(node, yaml.ScalarNode) and not node.style and _RESPELT.fullmatch(node.value):
            raise InputError(
                f"{_dotted(path)}: Pulumi would not read {shown(node.value)} as it is written",
                "write a number in plain digits with no leading zero, and a name in quotes",
            )
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str) or not key.isprintable() or key_node.tag.endswith(":null"):
                raise InputError(f"line {line}: this cannot be a key", "write `key: value`")
            if key in lines:
                raise InputError(
                    f"{_dotted((*path, key))}: is set twice, on lines {lines[key]} and {line}",
                    "remove or rename one",
                )
            lines[key] = line
            own[key] = self.plain(value, (*path, key))
        merged = own.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise InputError(f"line {lines['<<']}: `<<` merges keys only", "point it at a mapping")
            own = defaults | own
        return own

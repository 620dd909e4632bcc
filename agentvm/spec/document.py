"""From the bytes of a stack file to its `agentvm:` settings."""

from typing import Any

import yaml

from agentvm.errors import InputError
from agentvm.spec.messages import unknown_key

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 50_000

NAMESPACE = "agentvm:"
SECTIONS = ("host", "network", "template", "guests")
SECRETS = ("token",)

_PULUMI_KEYS = ("config", "encryptionsalt", "encryptedkey", "secretsprovider", "environment")
_PULUMI_NAMESPACES = ("pulumi:", "proxmoxve:")


def read_settings(content: bytes) -> dict[str, Any]:
    """The settings by section, secrets left out. Scalars stay text: the spec gives them their types."""
    document = _load(content)
    if not isinstance(document, dict):
        raise InputError("this is not a stack file", "start it with `config:`, as `agentvm init` does")
    for key in document:
        if key.startswith(NAMESPACE):
            raise InputError(f"{key}: is outside `config:`", "indent it under `config:`")
        if key not in _PULUMI_KEYS:
            raise unknown_key(key, _PULUMI_KEYS)
    config = document.get("config")
    if not isinstance(config, dict):
        raise InputError("config: has no settings", "indent `agentvm:host` and `agentvm:guests` under it")
    for name in SECRETS:
        secret = config.get(NAMESPACE + name)
        if secret is not None and not (isinstance(secret, dict) and "secure" in secret):
            raise InputError(
                f"{NAMESPACE}{name}: is a secret, written in plain text",
                f"delete the line, and run `pulumi config set --secret {NAMESPACE}{name}`",
            )
    return own_settings(config)


def own_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Our sections of a Pulumi configuration."""
    known = [NAMESPACE + name for name in (*SECTIONS, *SECRETS)]
    for key in config:
        if key not in known and not key.startswith(_PULUMI_NAMESPACES):
            raise unknown_key(key, known)
    return {name: config[NAMESPACE + name] for name in SECTIONS if NAMESPACE + name in config}


def _load(content: bytes) -> Any:
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"the file is larger than {MAX_FILE_BYTES // 1024} KiB", "split the guests over several stacks"
        )
    try:
        _check_depth(content)
        root = yaml.compose(content, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(
            f"{line}not valid YAML: {error.problem}",
            "indent with spaces, and quote a value that starts with a symbol",
        ) from None
    except yaml.YAMLError:
        raise InputError("the file is not plain UTF-8 text", "save it as UTF-8") from None
    return _Reader().plain(root, ()) if root else None


_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _check_depth(content: bytes) -> None:
    """The composer recurses, so it must not be the first to meet a deep file."""
    depth = 0
    for event in yaml.parse(content, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"values nest more than {MAX_DEPTH} deep", "check the brackets and indentation")


class _Reader:
    """Counts as it goes, because a few aliases can stand for a vast or endless document."""

    def __init__(self) -> None:
        self._values = 0

    def plain(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(f"the file expands to over {MAX_VALUES} values", "use fewer YAML aliases")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(entry, (*path, str(index))) for index, entry in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str) or not key.isprintable():
                raise InputError(f"line {line}: this cannot be a key", "write `key: value`")
            if key in lines:
                raise InputError(
                    f"{'.'.join((*path[1:], key))}: is set twice, on lines {lines[key]} and {line}",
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

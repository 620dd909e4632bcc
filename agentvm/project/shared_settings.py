"""The settings that several stacks take from one file, which each of them names in `agentvm:shared`.

Pulumi's own project-level `config:` cannot do this. It applies to every stack of the project, and a stack that sets
one key of a section, such as its node, loses all the other keys of that section.
"""

import re
from pathlib import Path
from typing import Any

from agentvm.errors import InputError
from agentvm.spec.document import (
    MAX_FILE_BYTES,
    NAMESPACE,
    SECTIONS,
    SHARED,
    SHARED_NAME,
    VERSION,
    read_settings,
    read_yaml,
)

SUFFIX = ".shared.yaml"


def path_of(directory: Path, name: object) -> Path:
    if not isinstance(name, str) or not re.fullmatch(SHARED_NAME, name):
        raise InputError(f"{SHARED}: is not a name", f"write NAME, for the file stacks/NAME{SUFFIX}")
    return directory / f"{name.removesuffix(SUFFIX)}{SUFFIX}"


def named_by(stack_file: Path) -> Path | None:
    """Return the path of the file that a stack takes its shared settings from, if it names one."""
    name = read_settings(read_bytes(stack_file)).get(SHARED)
    return path_of(stack_file.parent, name) if name else None


def of_stack(stack_file: Path, content: bytes | None = None) -> dict[str, Any]:
    """Return all of a stack's settings by section. `content` stands in for the stack file's own text."""
    return complete(read_settings(read_bytes(stack_file) if content is None else content), stack_file.parent)


def complete(own: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return a stack's own settings, laid over the shared ones that they name."""
    sections = {key: value for key, value in own.items() if key != SHARED}
    return merged(read(path_of(directory, own[SHARED])), sections) if own.get(SHARED) else sections


def merged(shared: Any, own: Any) -> Any:
    """Merge mappings key by key. Any other value of the stack's, a list too, replaces the shared one."""
    if isinstance(shared, dict) and isinstance(own, dict):
        return shared | {key: merged(shared.get(key), value) for key, value in own.items()}
    return shared if isinstance(shared, dict) and own in (None, "") else own


def read(path: Path) -> dict[str, Any]:
    try:
        content = read_bytes(path)
    except OSError as error:
        raise InputError(f"{SHARED}: {path.name}: {error.strerror}", "restore it from git, or name another") from None
    try:
        settings, document = read_settings(content), read_yaml(content)
    except InputError as error:
        raise InputError(f"{path.name}: {error.cause}", error.fix) from None
    known = {"config", VERSION, *(NAMESPACE + section for section in SECTIONS)}
    for key in (*(each for each in document if not each.startswith("x-")), *document["config"]):
        if key not in known:
            fix = "move it to each stack's own file; `agentvm secret set NAME --all-stacks` stores a secret in them all"
            raise InputError(f"{path.name}: {key[:80]}: cannot be shared", fix)
    return settings


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)

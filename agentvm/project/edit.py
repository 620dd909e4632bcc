"""Changes to a stack file that keep its comments and its order."""

import io
from collections.abc import Sequence

from ruamel.yaml import YAML

from agentvm import files
from agentvm.project.layout import StackFiles
from agentvm.spec import parse_stack, read_settings


def set_key(stack: StackFiles, path: Sequence[str], value: object) -> None:
    """Set one key, such as ("host", "uplink"). A change that would spoil the stack is not written."""
    stack.load()
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(stack.file.read_bytes())
    section = document["config"]
    *parents, last = [f"agentvm:{path[0]}", *path[1:]]
    for key in parents:
        if not section.get(key):
            section[key] = {}
        section = section[key]
    if section.get(last) == value:
        return
    section[last] = value
    edited = io.BytesIO()
    yaml.dump(document, edited)
    parse_stack(read_settings(edited.getvalue()))
    files.write(stack.file, edited.getvalue())

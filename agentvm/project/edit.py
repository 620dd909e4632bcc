"""Changes to a stack file that keep its comments and its order."""

import io
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Network

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from agentvm import files
from agentvm.errors import InputError
from agentvm.policy import spell
from agentvm.project.layout import StackFiles
from agentvm.spec import parse_stack, read_settings


def set_key(stack: StackFiles, path: Sequence[str], value: object) -> None:
    """Set one key, such as ("host", "uplink"). A change that would spoil the stack is not written."""
    stack.load()
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    content = stack.file.read_bytes()
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    try:
        document = yaml.load(content.replace(b"\r\n", b"\n"))
    except YAMLError:  # This reader, which keeps comments, is stricter than Pulumi's.
        fix = f"replace any tabs with spaces, or set {'.'.join(path)} by hand"
        raise InputError(f"{stack.file.name}: cannot be edited with its comments kept", fix) from None
    section = document["config"]
    *parents, last = [f"agentvm:{path[0]}", *path[1:]]
    shared = False
    for key in parents:
        # What an alias or a merge also uses is copied, so that the change reaches this key alone.
        shared = shared or not _is_own(section, key)
        if shared:
            section[key] = dict(section.get(key) or {})
        section = section[key]
    if section.get(last) == value:
        return
    if (
        isinstance(value, list)
        and isinstance(section.get(last), CommentedSeq)
        and not shared
        and _is_own(section, last)
    ):
        _edit_list(section[last], value)
    else:
        section[last] = value
    edited = io.BytesIO()
    yaml.dump(document, edited)
    content = edited.getvalue().replace(b"\n", newline)
    parse_stack(read_settings(content), stack.held_slots())
    files.write(stack.file.resolve(), content, stat.S_IMODE(stack.file.stat().st_mode))


def set_ranges(stack: StackFiles, path: tuple[str, str], ranges: Sequence[IPv4Network]) -> None:
    """What stays keeps its spelling, and so its comment."""
    written = read_settings(stack.file.read_bytes())[path[0]].get(path[1])
    kept = written if isinstance(written, list) else []
    set_key(stack, path, [str(entry) if str(entry) in kept else spell(entry) for entry in ranges])


@contextmanager
def undone_on_failure(stack: StackFiles) -> Iterator[None]:
    path = stack.file.resolve()
    before, mode = path.read_bytes(), stat.S_IMODE(path.stat().st_mode)
    try:
        yield
    except BaseException:
        files.write(path, before, mode)
        raise


def _is_own(section: CommentedMap, key: str) -> bool:
    """Whether it holds a mapping or a list that is written here, and that nothing else refers to."""
    inner = dict(section.non_merged_items()).get(key)
    return isinstance(inner, CommentedMap | CommentedSeq) and not inner.anchor.value


def _edit_list(old: CommentedSeq, new: list[object]) -> None:
    """In place, which keeps the list's style and the comments on the entries that stay."""
    for index in reversed(range(len(old))):
        if old[index] not in new:
            del old[index]
    old.extend(entry for entry in new if entry not in old)

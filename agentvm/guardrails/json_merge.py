"""Merges one JSON document into another, and notes each change so that it can be taken back alone."""

import copy
from typing import Any, Literal

from pydantic import BaseModel

Document = dict[str, Any]


class Change(BaseModel):
    kind: Literal["made", "set", "replaced", "appended"]  # An empty object or list is made; a value is set.
    keys: tuple[str, ...]
    value: Any = None
    before: Any = None


class MismatchError(ValueError):
    """The document has something else where an object or a list belongs."""


def merge(document: Document, wanted: Document, keys: tuple[str, ...] = ()) -> list[Change]:
    """In place. Lists add up, and a wanted value replaces another."""
    changes = []
    for key, value in wanted.items():
        here = (*keys, key)
        if not isinstance(value, dict | list):
            if key not in document or document[key] != value or type(document[key]) is not type(value):
                kind: Literal["set", "replaced"] = "replaced" if key in document else "set"
                changes.append(Change(kind=kind, keys=here, value=value, before=document.get(key)))
                document[key] = value
            continue
        if key not in document:
            document[key] = type(value)()
            changes.append(Change(kind="made", keys=here))
        if not isinstance(document[key], type(value)):
            raise MismatchError(f"{'.'.join(here)} is not {'an object' if isinstance(value, dict) else 'a list'}")
        if isinstance(value, dict):
            changes += merge(document[key], value, here)
        else:
            missing = [item for item in value if item not in document[key]]
            document[key] += copy.deepcopy(missing)
            changes += [Change(kind="appended", keys=here, value=item) for item in missing]
    return changes


def revert(document: Document, changes: list[Change]) -> None:
    """In place. What has been edited since stays as it is."""
    for change in reversed(changes):
        *above, key = change.keys
        parent = find(document, above)
        if not isinstance(parent, dict) or key not in parent:
            continue
        if change.kind == "appended" and isinstance(parent[key], list) and change.value in parent[key]:
            parent[key].remove(change.value)
        elif change.kind == "replaced" and parent[key] == change.value:
            parent[key] = change.before
        elif parent[key] in {"set": [change.value], "made": [{}, []]}.get(change.kind, []):
            del parent[key]


def find(document: Any, keys: list[str] | tuple[str, ...]) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document

"""A file's name is bytes, and JSON holds only text. These types store a name that is not UTF-8 as a file: URL."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import PlainSerializer, PlainValidator

_SCHEME = "file://"


def _stored(name: str | Path) -> str:
    try:
        return str(name).encode().decode()
    except UnicodeEncodeError:
        return _SCHEME + quote(os.fsencode(name))


def _restored(value: object) -> str:
    if not isinstance(value, str | Path):
        raise ValueError("is not text")
    text = str(value)
    return os.fsdecode(unquote_to_bytes(text.removeprefix(_SCHEME))) if text.startswith(_SCHEME) else text


_AS_TEXT = PlainSerializer(_stored, when_used="json")

StoredName = Annotated[str, PlainValidator(_restored), _AS_TEXT]
StoredPath = Annotated[Path, PlainValidator(lambda value: Path(_restored(value))), _AS_TEXT]
